package attest

import "hash/maphash"

// A persistentMap is an immutable map. Setting a key returns a new map that shares all
// but O(log n) nodes with the old one. The zero value is empty.
//
// It is a digital search tree: each level uses the next two bits of a key's hash. The
// hash is seeded at random, so a stranger cannot choose keys that make the tree deep.
type persistentMap[K comparable, V any] struct{ root *mapNode[K, V] }

type mapNode[K comparable, V any] struct {
	key      K
	value    V
	children [4]*mapNode[K, V]
}

var mapSeed = maphash.MakeSeed()

// get returns the key's value, or the zero value if it has none.
func (m persistentMap[K, V]) get(key K) (value V) {
	hash := maphash.Comparable(mapSeed, key)
	for node := m.root; node != nil; hash /= 4 {
		if node.key == key {
			return node.value
		}
		node = node.children[hash%4]
	}
	return value
}

// with returns a copy of the map in which the key has this value.
func (m persistentMap[K, V]) with(key K, value V) persistentMap[K, V] {
	return persistentMap[K, V]{m.root.with(maphash.Comparable(mapSeed, key), key, value)}
}

func (n *mapNode[K, V]) with(hash uint64, key K, value V) *mapNode[K, V] {
	if n == nil {
		return &mapNode[K, V]{key: key, value: value}
	}
	changed := *n
	if n.key == key {
		changed.value = value
	} else {
		changed.children[hash%4] = n.children[hash%4].with(hash/4, key, value)
	}
	return &changed
}
