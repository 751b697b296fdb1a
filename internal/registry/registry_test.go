package registry

import (
	"testing"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

// One read begins, a second brings a change, and the first is then answered by a database that lost that change.
func TestASlowReadDoesNotSpliceTwoHistories(t *testing.T) {
	event := func(version int64) *Record { return &Record{Event: api.Event{ID: uuid.New(), Version: version}} }
	first, second := event(1), event(2)
	r, base := new(Registry), Build([]*Record{first})
	r.current.Store(base)
	advance := func(records ...*Record) *Snapshot {
		return r.advance(base, &update{records: records, version: records[len(records)-1].Version}, false)
	}
	seen := advance(second)

	if advance(event(2), event(3)) != nil || r.Cached() != seen {
		t.Error("event 3 of one history was put on event 2 of another")
	}
	if next := advance(second, event(3)); next == nil || next.Version != 3 {
		t.Error("a slow read of the same history was not used")
	}
}
