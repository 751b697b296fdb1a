package verify

import (
	"cmp"
	"strconv"

	"github.com/verifierd/verifierd/receipt"
)

// A child is an edge under a parent that has max_children. Its entry marks it
// as counted, and the parent's counter says how many are. The segments of a
// stream share one entry, and so count as one child.
type child struct {
	placed
	counter StateKey
	limit   int64
	segment *segmentClaims // nil if the child is no segment, and under RulesV1
}

// segmentClaims tell a stream's own segments from rivals: further receipts for
// an index that is taken. Each rival is another child.
type segmentClaims struct {
	index Entry // holds the id of the first receipt at this index of the stream
	seen  Entry // marks this receipt, so that a rival is counted only once
}

func childOf(request *Request, parent, r *receipt.Receipt, chain, position int) child {
	parentID := string(parent.ID[:])
	mark := func(identity receipt.Hash) Entry {
		return Entry{stateKey("child", parentID, string(identity[:])), string(identity[:]), parent.ExpiresAt}
	}
	own := mark(r.ID)
	c := child{placed: placed{own, chain, position}, counter: stateKey("children", parentID), limit: *parent.MaxChildren}
	if r.Segment == nil {
		return c
	}
	stream := receipt.Sum(appendTexts(nil, "stream", r.Deployer, r.SystemID, r.Context.TenantID, r.Segment.SessionID, r.InstanceID))
	c.Entry = mark(stream)
	if request.follows(RulesV2) {
		indexKey := stateKey("segment", parentID, string(stream[:]), strconv.FormatInt(r.Segment.Index, 10))
		c.segment = &segmentClaims{index: Entry{indexKey, own.Value, parent.ExpiresAt}, seen: own}
	}
	return c
}

// claims returns the entries that an accept writes for this child.
func (c *child) claims() []Entry {
	if c.segment == nil {
		return []Entry{c.Entry}
	}
	return []Entry{c.Entry, c.segment.index, c.segment.seen}
}

// isNew reports whether the child adds to its parent's count, given what each key holds.
func (c *child) isNew(valueOf func(StateKey) string) bool {
	if valueOf(c.Key) != c.Value {
		return true
	}
	if c.segment == nil || valueOf(c.segment.seen.Key) == c.segment.seen.Value {
		return false
	}
	return valueOf(c.segment.index.Key) != ""
}

// countChildren returns the counters as an accept would leave them, or the first child too many.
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
		count, err := strconv.ParseInt("0"+counter.Value, 10, 64)
		if err != nil || count >= c.limit {
			return nil, c
		}
		counter.Value = strconv.FormatInt(count+1, 10)
		counters[c.counter] = counter
	}
	return counters, nil
}
