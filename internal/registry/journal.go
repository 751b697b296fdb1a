package registry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry/journal"
	"github.com/verifierd/verifierd/receipt"
)

// A replica journals every event that it knows of, and not only those that it made. Any one
// replica's journal is therefore nearly complete, and a retry that finds its change already made
// still journals the change before it answers.

var (
	errChangeNotJournaled = errkind.Unavailable.Errorf(
		"this change may have taken effect, but a restore could lose it, since the replica cannot write its journal: repeat it once the data directory is writable")
	errErasureNotJournaled = errkind.Unavailable.Errorf(
		"nothing was erased, since the replica cannot write its journal: try again once its data directory is writable")
)

// journalProgress is how much of the registry the journal holds.
type journalProgress struct {
	mu sync.Mutex
	// The journal holds every event of history up to version, and also those in beyond.
	history *history
	version int64
	beyond  map[uuid.UUID]bool
	// failing keeps a lasting failure from being logged every second.
	failing bool
}

// UpdateJournal journals the events that this replica has read from the database. It logs a failure.
func (r *Registry) UpdateJournal() { _ = r.journalEvents(r.Cached(), nil) }

// journalEvents appends whatever the journal lacks of a snapshot's events and of the committed
// records that follow them. It returns nil once all of them are on disk.
func (r *Registry) journalEvents(snapshot *Snapshot, committed []*Record) error {
	if r.Journal == nil {
		return nil
	}
	progress := &r.journaled
	progress.mu.Lock()
	defer progress.mu.Unlock()
	if progress.history != snapshot.history {
		r.surveyJournal(snapshot.history)
	}
	var entries []journal.Entry
	for version := progress.version + 1; version <= snapshot.Version; version++ {
		if event := snapshot.eventAt(version); !progress.beyond[event.ID] {
			entries = append(entries, snapshot.journalEntry(event, snapshot.tokenHashes.get(event.ID, version)))
		}
	}
	for _, record := range committed {
		entries = append(entries, snapshot.journalEntry(&record.Event, record.TokenSHA256))
	}
	err := r.Journal.Append(entries...)
	if err != nil && !progress.failing {
		r.log.Error("registry changes get 503 until the journal can be written", "error", err)
	}
	progress.failing = err != nil
	if err != nil {
		return errChangeNotJournaled
	}
	if snapshot.Version > progress.version {
		progress.version = snapshot.Version
		clear(progress.beyond) // at worst an event is journaled twice, which is harmless
	}
	for _, record := range committed {
		progress.beyond[record.ID] = true
	}
	return nil
}

// surveyJournal finds what earlier runs, and replicas that share the directory, have journaled.
func (r *Registry) surveyJournal(of *history) {
	entries, err := r.Journal.Read()
	if err != nil {
		r.log.Warn("the journal is damaged, so its registry events are written again", "error", err)
	}
	r.journaled.history = of
	r.journaled.version = 0
	r.journaled.beyond = map[uuid.UUID]bool{}
	for _, entry := range entries {
		if entry.Event != nil {
			r.journaled.beyond[entry.Event.ID] = true
		}
	}
}

// journalEntry returns the entry for one of the snapshot's events, or for an event of the change
// that followed the snapshot.
func (s *Snapshot) journalEntry(event *api.Event, tokenSHA256 receipt.Hash) journal.Entry {
	return journal.Entry{Event: event, TokenSHA256: tokenSHA256, Replaces: s.replacedEvent(event)}
}

// replacedEvent returns the id of the previous event about the same deployer's settings or the
// same policy, or uuid.Nil if there is none.
func (s *Snapshot) replacedEvent(event *api.Event) uuid.UUID {
	before := min(event.Version-1, s.Version)
	if event.Deployer != nil {
		return s.settingsEvents.get(event.Deployer.Name, before)
	}
	return s.policies.get(policySubject(event), before).event
}

// JournalErasure journals that a caller is erasing a receipt's content. Call it
// before the transaction commits: afterwards a retry would find nothing to
// erase, and could not make up for a failed write.
//
// A restore repeats an erasure only for content that was kept before it. The erasure is
// therefore dated no earlier than keptAt, which a clock that was ahead may have set.
func (r *Registry) JournalErasure(ctx context.Context, tx *postgres.Tx, caller *auth.Principal, id receipt.Hash, keptAt time.Time) error {
	erasure := &journal.Erasure{ReceiptID: id}
	if caller.Role != api.RoleAdmin {
		erasure.Owner = caller.Name
	}
	tx.Queue("SELECT greatest(clock_timestamp(), $1::timestamptz)", keptAt).QueryRow(func(row pgx.Row) error { return row.Scan(&erasure.At) })
	if err := tx.Flush(ctx); err != nil {
		return fmt.Errorf("reading the database's clock: %w", err)
	}
	if err := r.Journal.Append(journal.Entry{Erasure: erasure}); err != nil {
		r.log.Error("erasures get 503 until the journal can be written", "error", err)
		return errErasureNotJournaled
	}
	return nil
}
