package verify

// A Quota records that an accept used something limited, such as one of a parent's
// max_children. Key identifies the limited thing, and Member identifies its user.
// Over all accepts, no Key may have more than Limit distinct members.
type Quota struct {
	Key, Member StateKey
	Limit       int64
	// Segment is set if Member is an index of a stream, and identifies the receipt at
	// that index. The stream as a whole has its own Quota, so the first Segment at an
	// index does not count. Each further distinct Segment counts as a member.
	Segment StateKey
}

// Quotas returns the quota of the leaf, which only one verdict may spend, and the
// quotas of the edges whose parents limit their children. An audit adds them up to
// check replay decisions without the replay state. Do not call it for a deposit,
// which spends no leaf.
func (s *Spend) Quotas() (leaf Quota, children []Quota) {
	for i := range s.children {
		c := &s.children[i]
		children = append(children, Quota{Key: c.counter, Member: c.Key, Limit: c.limit})
		if c.segment != nil {
			children = append(children, Quota{Key: c.counter, Member: c.segment.index.Key, Limit: c.limit, Segment: c.segment.seen.Key})
		}
	}
	return s.LeafQuotas()[0], children
}

// LeafQuotas returns the quotas of the leaf, which only one verdict may spend. A co-signed
// leaf has two under RulesV2: one for its receipt id, and one for its draft.
func (s *Spend) LeafQuotas() (quotas []Quota) {
	for _, entry := range s.consumed {
		quotas = append(quotas, Quota{Key: entry.Key, Member: StateKey([]byte(entry.Value)), Limit: 1})
	}
	return quotas
}
