package verify

// A Quota is an accept's use of something that only so many may use. Over all
// accepts, no key has more distinct members than its limit.
type Quota struct {
	Key, Member StateKey
	Limit       int64
	// Segment is set if Member is an index of a stream, and identifies the receipt
	// there. The stream has a Quota of its own, so the index does not count as a
	// member, but each distinct Segment after its first does.
	Segment StateKey
}

// Quotas returns the leaf, which one verdict may consume, and each edge whose
// parent limits its children. An audit adds them up without any replay state.
func (s *Spend) Quotas() (leaf Quota, children []Quota) {
	for i := range s.children {
		c := &s.children[i]
		children = append(children, Quota{Key: c.counter, Member: c.Key, Limit: c.limit})
		if c.segment != nil {
			children = append(children, Quota{Key: c.counter, Member: c.segment.index.Key, Limit: c.limit, Segment: c.segment.seen.Key})
		}
	}
	return Quota{Key: s.consumed.Key, Member: StateKey([]byte(s.consumed.Value)), Limit: 1}, children
}
