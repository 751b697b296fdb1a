package registry

import (
	"sort"
	"time"
)

// AsOf returns the keys and deployer settings as they stood at a time. Events are dated by the
// replicas' clocks, which may differ, so use it for investigations and never for a verdict.
func (s *Snapshot) AsOf(t time.Time) *Snapshot {
	return s.At(int64(sort.Search(len(s.events), func(i int) bool { return s.event(s.events[i]).At.After(t) })))
}
