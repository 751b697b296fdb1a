package sidecar

import (
	"container/list"
	"sync"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

// entryOverhead is the memory of a cache entry, its list element and its slot in the index.
const entryOverhead = 384

// A chainCache keeps the most recently used chains, so that a request can name one by its
// leaf's id. Chains share their ancestors, and each is charged once for as long as any
// cached chain keeps it alive. It is safe for concurrent use.
type chainCache struct {
	capacity int64

	mu     sync.Mutex
	memory attest.MemoryAccount
	index  map[cacheKey]*list.Element
	recent list.List // of cacheEntry, the most recently used first
}

// A cacheKey includes the token's hash, so that no token can read another's chains.
type cacheKey struct{ tokenHash, leafID receipt.Hash }

type cacheEntry struct {
	key   cacheKey
	chain *attest.Chain
}

func newChainCache(capacity int64) *chainCache {
	return &chainCache{capacity: capacity, index: map[cacheKey]*list.Element{}}
}

// get returns the owner's chain that ends in a receipt, or nil.
func (c *chainCache) get(owner *caller, leafID receipt.Hash) *attest.Chain {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.index[cacheKey{owner.tokenHash, leafID}]
	if element == nil {
		return nil
	}
	c.recent.MoveToFront(element)
	return element.Value.(cacheEntry).chain
}

// put caches a chain for its owner, in place of any other with the same leaf.
func (c *chainCache) put(owner *caller, chain *attest.Chain) {
	key := cacheKey{owner.tokenHash, chain.Leaf().ID}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Adding comes before removing, so that shared ancestors are not counted all over again.
	before := c.memory.Bytes()
	c.memory.Add(chain)
	if c.memory.Bytes()-before > c.capacity { // Evicting every other chain would not make it fit.
		c.memory.Remove(chain)
		return
	}
	if replaced := c.index[key]; replaced != nil {
		c.remove(replaced)
	}
	c.index[key] = c.recent.PushFront(cacheEntry{key, chain})
	for c.used() > c.capacity {
		c.remove(c.recent.Back())
	}
}

func (c *chainCache) remove(element *list.Element) {
	entry := c.recent.Remove(element).(cacheEntry)
	delete(c.index, entry.key)
	c.memory.Remove(entry.chain)
}

// used is like bytes, for a caller that holds the lock.
func (c *chainCache) used() int64 { return c.memory.Bytes() + entryOverhead*int64(c.recent.Len()) }

// bytes returns the memory that the cache is charged for.
func (c *chainCache) bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used()
}
