// Package persistent has an immutable map, with which the branches of a chain share
// their state.
package persistent

import "hash/maphash"

// Map is an immutable map. Setting a key returns a new map that shares all
// but O(log n) nodes with the old one. The zero value is empty.
//
// It is a digital search tree: each level uses the next two bits of a key's hash. The
// hash is seeded at random, so a stranger cannot choose keys that make the tree deep.
type Map[K comparable, V any] struct{ root *mapNode[K, V] }

type mapNode[K comparable, V any] struct {
	key      K
	value    V
	children [4]*mapNode[K, V]
}

var mapSeed = maphash.MakeSeed()

// Get returns the key's value, or the zero value if it has none.
func (m Map[K, V]) Get(key K) (value V) {
	hash := maphash.Comparable(mapSeed, key)
	for node := m.root; node != nil; hash /= 4 {
		if node.key == key {
			return node.value
		}
		node = node.children[hash%4]
	}
	return value
}

// With returns a copy of the map in which the key has this value.
func (m Map[K, V]) With(key K, value V) Map[K, V] {
	return Map[K, V]{m.root.with(maphash.Comparable(mapSeed, key), key, value)}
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
