package registry

import (
	"sort"
	"time"
)

// AsOf is At, for the last event up to a time. Replicas' clocks set the times
// of events, so this is for investigation and never for a verdict.
func (s *Snapshot) AsOf(t time.Time) *Snapshot {
	return s.At(int64(sort.Search(len(s.events), func(i int) bool { return s.event(s.events[i]).At.After(t) })))
}
