package verify

// A Quota is an accept's use of something that only so many may use. Over all
// accepts, no key has more distinct members than its limit.
type Quota struct {
	Key, Member StateKey
	Limit       int64
}

// Quotas returns the leaf, which one verdict may consume, and each edge whose
// parent limits its children. An audit adds them up without any replay state.
func (s *Spend) Quotas() (leaf Quota, children []Quota) {
	for i := range s.children {
		c := &s.children[i]
		children = append(children, Quota{c.counter, c.Key, c.limit})
	}
	return Quota{s.consumed.Key, StateKey([]byte(s.consumed.Value)), 1}, children
}
