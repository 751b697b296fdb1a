package audit

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog"
)

// events is the stored registry, whatever state it is in.
type events struct {
	snapshot *registry.Snapshot
	unmet    map[int64]storedEvent // by version, those whose leaf the walk has not met
	version  int64                 // of the last that it met
	first    uuid.UUID
}

type storedEvent struct {
	*api.Event
	leaf translog.Leaf // nil if the row is damaged
}

func readEvents(ctx context.Context, db postgres.Querier) (*events, error) {
	e := &events{unmet: map[int64]storedEvent{}}
	var records []*registry.Record
	err := registry.Scan(ctx, db, 0, func(version int64, id uuid.UUID, stored []byte) error {
		event := new(api.Event)
		if json.Unmarshal(stored, event) != nil || event.Version != version || event.ID != id {
			e.unmet[version] = storedEvent{Event: event}
			return nil
		}
		e.unmet[version] = storedEvent{event, translog.EventLeaf(event, stored)}
		// The predicate reads keys and policies alone.
		records = append(records, &registry.Record{Event: api.Event{Version: version, Key: event.Key, Deployer: event.Deployer}})
		return nil
	})
	e.snapshot = registry.Build(records)
	return e, err
}

// checkEvent takes an event's leaf, and what that says of it.
func (a *auditor) checkEvent(leaf translog.Leaf, logged *api.Event) {
	// The leaf is believed, so that a revocation counts even if its row is gone.
	if logged.Action == api.KeyRevokedAction {
		a.revokedAt.LoadOrStore(logged.Subject, a.leaves)
	}
	if logged.Version != a.events.version+1 {
		a.findings.add(EventChanged, uuid.Nil, "leaf %d holds registry event %d after event %d: the registry was rolled back or rewritten", a.leaves, logged.Version, a.events.version)
	}
	a.events.version = logged.Version
	stored, exists := a.events.unmet[logged.Version]
	delete(a.events.unmet, logged.Version)
	switch {
	case !exists:
		a.findings.add(EventMissing, uuid.Nil, "registry event %d (%s %s) is in the log, but was removed from the registry", logged.Version, logged.Action, logged.Subject)
	case !bytes.Equal(stored.leaf, leaf):
		a.findings.add(EventChanged, uuid.Nil, "registry event %d is not the one that the log holds (%s %s)", logged.Version, logged.Action, logged.Subject)
	case logged.Action == api.EvidenceDroppedAction && a.leaves < a.report.Signed:
		a.noteDrop(stored.Event)
	case logged.Action == api.DatabaseRestoredAction:
		a.noteRestore(stored.Event)
	}
	if exists && logged.Version == 1 {
		a.events.first = stored.ID
	}
}

// noteDrop excuses missing verdicts, but never any that were yet to be decided.
// Whoever can write to the database can get an event into the log, so that is not enough.
func (a *auditor) noteDrop(event *api.Event) {
	before, signed := a.Key.OpenDrop(a.events.first, event)
	if !signed {
		a.findings.add(EventChanged, uuid.Nil, "registry event %d says that evidence was dropped, but no holder of the log's key wrote it", event.Version)
	} else if !before.After(event.At) && before.Before(time.Now()) && before.After(a.report.DroppedBefore) {
		a.report.DroppedBefore = before
	}
}

func (a *auditor) noteRestore(event *api.Event) {
	restore := Restore{At: event.At, FormerKey: event.Subject, Leaves: a.leaves}
	if head, err := a.Key.OpenUnderAnyName(event.Reason); err == nil {
		restore.FormerCheckpoint, restore.FormerLeaves = event.Reason, head.N
	}
	a.report.Restores = append(a.report.Restores, restore)
}

func (a *auditor) reportUnloggedEvents() {
	for _, version := range slices.Sorted(maps.Keys(a.events.unmet)) {
		event := a.events.unmet[version]
		a.findings.add(EventUnlogged, uuid.Nil, "registry event %d (%s %s) is in no leaf of the log", version, event.Action, event.Subject)
	}
}
