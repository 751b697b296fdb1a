package service

import (
	"container/list"
	"sync"

	"github.com/google/uuid"
)

// chainCacheBytes bounds the memory for the accepts that requests have named.
const chainCacheBytes = 64 << 20

// A chainCache keeps the most recently named accepts, parsed. A stored verdict never changes, so
// an entry cannot go stale, though its row may be lost. The zero value is empty, and is safe for
// concurrent use.
type chainCache struct {
	mu     sync.Mutex
	used   int64
	index  map[uuid.UUID]*list.Element
	recent list.List // of *earlierChain, the most recently used first
}

// get returns the accept with this id, whoever its consumer is, or nil.
func (c *chainCache) get(id uuid.UUID) *earlierChain {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.index[id]
	if element == nil {
		return nil
	}
	c.recent.MoveToFront(element)
	return element.Value.(*earlierChain)
}

func (c *chainCache) put(chain *earlierChain) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.index[chain.id] != nil || chain.memory() > chainCacheBytes {
		return
	}
	if c.index == nil {
		c.index = map[uuid.UUID]*list.Element{}
	}
	c.index[chain.id] = c.recent.PushFront(chain)
	c.used += chain.memory()
	for c.used > chainCacheBytes {
		oldest := c.recent.Remove(c.recent.Back()).(*earlierChain)
		delete(c.index, oldest.id)
		c.used -= oldest.memory()
	}
}
