package attest

// MemoryAccount estimates how much memory a set of chains keeps alive, so that a cache
// of them can be bounded by bytes. What several chains share, such as their ancestors,
// counts once, for as long as any of them is in the account. Add and Remove take time
// in proportion to the receipts that they bring in or release.
//
// A parsed receipt keeps the whole text of its bundle alive. That text is counted if
// [ParseChain] or [Chain.UnmarshalJSON] read it, but [Resume] cannot know its size.
//
// The zero value is empty. A MemoryAccount is not safe for concurrent use.
type MemoryAccount struct {
	holders map[allocation]int // how often each was added, or is held by another
	bytes   int64
}

// Add counts a chain. The same one may be added several times.
func (m *MemoryAccount) Add(chain *Chain) { m.adjust(chain, +1) }

// Remove undoes one Add of the chain. Each call must match an earlier Add.
func (m *MemoryAccount) Remove(chain *Chain) { m.adjust(chain, -1) }

// Bytes returns the estimate, which errs on the high side.
func (m *MemoryAccount) Bytes() int64 { return m.bytes }

// adjust changes the chain's count of holders by one. An allocation that gains its
// first holder, or loses its last, passes the change on to those that it holds.
func (m *MemoryAccount) adjust(chain *Chain, change int) {
	if chain.Leaf() == nil {
		return
	}
	if m.holders == nil {
		m.holders = map[allocation]int{}
	}
	for pending := []allocation{chain}; len(pending) > 0; {
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		before := m.holders[next]
		after := before + change
		if after == 0 {
			delete(m.holders, next)
		} else {
			m.holders[next] = after
		}
		if before == 0 || after == 0 {
			m.bytes += int64(change * next.ownBytes())
			pending = next.appendHeld(pending)
		}
	}
}

// An allocation is a piece of memory that chains may share.
type allocation interface {
	// ownBytes estimates its size without the allocations that it holds.
	ownBytes() int
	appendHeld(to []allocation) []allocation
}

const (
	// receiptOverhead covers the structs of one receipt, its part of the chain's Merkle
	// and turn state, and its entry in an account.
	receiptOverhead = 3072
	// listItemOverhead covers one decoded item of a payload's list, with spare capacity.
	listItemOverhead = 96
	// auxiliaryOverhead covers one node of an auxiliaryList, and its entry in an account.
	auxiliaryOverhead = 128
	// indexEntryOverhead covers one entry of the index of sources that terms need across
	// joins, with the nodes that were copied on the way to it.
	indexEntryOverhead = 512
)

func (c *Chain) ownBytes() int {
	r := c.leaf
	items := len(r.Certifications) + len(r.Audience) + len(r.Lifecycle.Constituents) + len(r.ChainProof.CoSigners) + len(r.DependsOn)
	if r.Event != nil {
		items += len(r.Event.References)
	}
	if r.Terms != nil {
		items += len(r.Terms.AllowedDeployers) + len(r.Terms.AllowedTools)
	}
	// Beside its envelope and its signed bytes, a receipt keeps the text that it was
	// decoded from, and a copy of its attributes and arguments.
	return receiptOverhead + items*listItemOverhead + c.node.IndexGrowth()*indexEntryOverhead + len(r.JSON()) + 4*len(r.SignedBytes())
}

func (c *Chain) appendHeld(to []allocation) []allocation {
	if c.parent != nil {
		to = append(to, c.parent)
	}
	if c.auxiliary != nil {
		to = append(to, c.auxiliary)
	}
	for _, branch := range c.joins {
		to = append(to, branch)
	}
	if c.text != nil {
		to = append(to, c.text)
	}
	return to
}

func (*auxiliaryList) ownBytes() int { return auxiliaryOverhead }

func (l *auxiliaryList) appendHeld(to []allocation) []allocation {
	if l.before != nil {
		to = append(to, l.before)
	}
	return append(to, l.last)
}

// bundleText stands for the JSON that a bundle was parsed from.
type bundleText struct{ size int }

func (t *bundleText) ownBytes() int { return t.size }

func (*bundleText) appendHeld(to []allocation) []allocation { return to }
