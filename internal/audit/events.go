package audit

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog"
)

// events is the stored registry, whatever state it is in. An audit has no key
// to check a MAC with, so the log's leaves say which rows are events.
type events struct {
	// snapshot is the registry as of the last event that the walk met. Workers read it meanwhile.
	snapshot atomic.Pointer[registry.Snapshot]
	unmet    map[int64][]storedEvent // by version, the rows whose leaf the walk has not met
	version  int64                   // of the last that it met
	first    uuid.UUID
}

type storedEvent struct {
	*api.Event
	leaf translog.Leaf // nil if the row is damaged
}

func readEvents(ctx context.Context, db postgres.Querier) (*events, error) {
	rows, err := registry.ReadRows(ctx, db, 0)
	if err != nil {
		return nil, err
	}
	e := &events{unmet: map[int64][]storedEvent{}}
	e.snapshot.Store(registry.Build(nil))
	for _, row := range rows {
		stored := storedEvent{Event: new(api.Event)}
		if json.Unmarshal(row.Event, stored.Event) == nil && stored.Version == row.Version && stored.ID == row.ID {
			stored.leaf = translog.EventLeaf(stored.Event, row.Event)
		}
		e.unmet[row.Version] = append(e.unmet[row.Version], stored)
	}
	return e, nil
}

// meet takes the row that a leaf describes, or else another of its version, and adds it to the snapshot.
func (e *events) meet(leaf translog.Leaf, version int64) (stored storedEvent, exists bool) {
	e.version = version
	rows := e.unmet[version]
	if len(rows) == 0 {
		return stored, false
	}
	i := max(0, slices.IndexFunc(rows, func(row storedEvent) bool { return bytes.Equal(row.leaf, leaf) }))
	stored = rows[i]
	e.unmet[version] = slices.Delete(rows, i, i+1)
	if snapshot := e.snapshot.Load(); stored.leaf != nil && version > snapshot.Version {
		// The predicate reads keys and policies alone.
		record := &registry.Record{Event: api.Event{Version: version, Key: stored.Key, Deployer: stored.Deployer}}
		e.snapshot.Store(snapshot.Extend([]*registry.Record{record}))
	}
	return stored, true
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
	stored, exists := a.events.meet(leaf, logged.Version)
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
		for _, event := range a.events.unmet[version] {
			a.findings.add(EventUnlogged, uuid.Nil, "registry event %d (%s %s) is in no leaf of the log", version, event.Action, event.Subject)
		}
	}
}
