package verify

import (
	"cmp"
	"strconv"

	"github.com/verifierd/verifierd/receipt"
)

// A child is a receipt whose parent sets max_children. Its entry records that it has
// been counted, and the parent's counter holds how many children have been. All
// segments of a stream share one entry, so a stream counts as one child.
type child struct {
	positionedEntry
	counter StateKey
	limit   int64
	segment *segmentClaims // nil if the child is no segment, and under RulesV1
	// byReceiptID is set for a co-signed child that is no segment. Its own entry then has its
	// draft id, and this is the entry with which RulesV1 would have counted it.
	byReceiptID *Entry
}

// segmentClaims detect a rival segment: a second receipt for an index of the stream
// that already has one. Each rival counts as another child, or a signer could get
// around max_children by calling all its outputs one stream.
type segmentClaims struct {
	index Entry // holds the draft id of the first receipt at this index of the stream
	seen  Entry // marks this receipt, so that a rival is counted only once
}

// childrenAt returns the replay state that counts the receipt at a position against its
// parent's max_children. The receipt counts once under each of the parent's spentIDs, so
// sealing the parent again under another key does not allow it more children.
func childrenAt(request *Request, chain receipt.Chain, index, position int) (children []child) {
	for _, parentID := range request.spentIDs(chain, position-1) {
		c := childOf(request, chain, position, string(parentID[:]))
		c.chain = index
		c.position = position
		children = append(children, c)
	}
	return children
}

func childOf(request *Request, chain receipt.Chain, position int, parentID string) child {
	parent, r := chain[position-1], chain[position]
	markerFor := func(identity receipt.Hash) Entry {
		return Entry{stateKey("child", parentID, string(identity[:])), string(identity[:]), parent.ExpiresAt}
	}
	draft := draftID(chain, position)
	own := markerFor(draft)
	c := child{positionedEntry: positionedEntry{Entry: own}, counter: stateKey("children", parentID), limit: *parent.MaxChildren}
	if r.Segment == nil {
		if draft != r.ID {
			c.byReceiptID = new(markerFor(r.ID))
		}
		return c
	}
	stream := receipt.Sum(appendTexts(nil, "stream", r.Deployer, r.SystemID, r.Context.TenantID, r.Segment.SessionID, r.InstanceID))
	c.Entry = markerFor(stream)
	if request.follows(RulesV2) {
		indexKey := stateKey("segment", parentID, string(stream[:]), strconv.FormatInt(r.Segment.Index, 10))
		c.segment = &segmentClaims{index: Entry{indexKey, own.Value, parent.ExpiresAt}, seen: own}
	}
	return c
}

// claims returns the entries that an accept writes for this child.
func (c *child) claims() []Entry {
	switch {
	case c.segment != nil:
		return []Entry{c.Entry, c.segment.index, c.segment.seen}
	case c.byReceiptID != nil:
		return []Entry{c.Entry, *c.byReceiptID}
	}
	return []Entry{c.Entry}
}

// isNew reports whether accepting the child would raise its parent's count. valueOf
// returns the current value of a key in the replay state.
func (c *child) isNew(valueOf func(StateKey) string) bool {
	if c.byReceiptID != nil && valueOf(c.byReceiptID.Key) == c.byReceiptID.Value {
		return false
	}
	if valueOf(c.Key) != c.Value {
		return true
	}
	if c.segment == nil || valueOf(c.segment.seen.Key) == c.segment.seen.Value {
		return false
	}
	return valueOf(c.segment.index.Key) != ""
}

// countChildren returns the parents' counters as an accept would leave them. If a
// parent would exceed its limit, it returns the first child over the limit instead.
// It does not change the state.
func countChildren(state *State, children []child) (counters map[StateKey]Entry, excess *child) {
	if len(children) == 0 {
		return nil, nil
	}
	counters = map[StateKey]Entry{}
	presented := map[StateKey]string{} // what earlier edges of this bundle would claim
	valueOf := func(key StateKey) string { return cmp.Or(state.value(key), presented[key]) }
	for i := range children {
		c := &children[i]
		isNew := c.isNew(valueOf)
		for _, entry := range c.claims() {
			keepFirst(presented, entry.Key, entry.Value)
		}
		if !isNew {
			continue
		}
		counter, ok := counters[c.counter]
		if !ok {
			counter = Entry{c.counter, state.value(c.counter), c.ExpiresAt}
		}
		// The leading zero makes a counter that does not exist yet read as 0.
		count, err := strconv.ParseInt("0"+counter.Value, 10, 64)
		if err != nil || count >= c.limit {
			return nil, c
		}
		counter.Value = strconv.FormatInt(count+1, 10)
		counters[c.counter] = counter
	}
	return counters, nil
}
