// Package registry keeps keys, deployers and tokens, and hands out immutable
// snapshots of them.
//
// The database holds only an insert-only list of events, which each replica
// folds into memory. A change takes an advisory lock exclusively; a commit of
// verdicts takes it shared, and then reads the epoch. So when a revocation
// returns, every accept under the old epoch has committed, and none can follow.
package registry

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/continuity"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/receipt"
)

// Record is an event as it is stored.
type Record struct {
	api.Event
	TokenSHA256 receipt.Hash `json:"token_sha256,omitzero"`
}

// Registry is one replica's view of the registry, and its way to change it.
type Registry struct {
	// LogKey cannot be pinned, so that no checkpoint passes for a receipt. Set it before the first change.
	LogKey api.PublicKey
	// Guard notices a database that has lost commits. A replica sets it before the first change or Fresh.
	Guard *continuity.Guard

	pool    *pgxpool.Pool
	log     *slog.Logger
	current atomic.Pointer[Snapshot]
	writer  sync.Mutex // held to replace current

	readings readings
}

// Open loads the registry.
func Open(ctx context.Context, pool *pgxpool.Pool, log *slog.Logger) (*Registry, error) {
	r := &Registry{pool: pool, log: log}
	r.current.Store(Build(nil))
	_, err := r.catchUp(ctx, pool)
	return r, err
}

// Cached returns the newest snapshot that this replica has seen. An answer may
// rest on it only if a transaction then confirms it with Hold.
func (r *Registry) Cached() *Snapshot { return r.current.Load() }

// catchUp reads only the events that this replica lacks, and the one before
// them to be sure that it is still the same history.
func (r *Registry) catchUp(ctx context.Context, db postgres.Querier) (*Snapshot, error) {
	for {
		base := r.Cached()
		records, err := readRecords(ctx, db, base.Version)
		if err != nil {
			return nil, err
		}
		continues := base.Version == 0 || len(records) > 0 && records[0].ID == base.Epoch
		if !continues {
			r.log.Error("the database's registry does not continue the one seen before: it was rolled back, and accepts may have been lost", "seen_version", base.Version)
			if records, err = readRecords(ctx, db, 0); err != nil {
				return nil, err
			}
		}
		if snapshot := r.advance(base, records, continues); snapshot != nil {
			return snapshot, nil
		}
	}
}

// advance returns nil if another history was loaded in the meantime, or events that the records do not continue.
func (r *Registry) advance(base *Snapshot, records []*Record, continues bool) *Snapshot {
	r.writer.Lock()
	defer r.writer.Unlock()
	current := r.Cached()
	switch {
	case current.history != base.history:
		return nil
	case !continues:
		current = current.replacedBy(records)
	case len(records) > 0 && records[len(records)-1].Version > current.Version:
		known := current.Version + 1 - records[0].Version
		if known > 0 && records[known-1].ID != current.Epoch {
			return nil
		}
		current = current.extend(records[known:])
	}
	r.current.Store(current)
	return current
}

// readRecords returns the events from a version on. It refuses a gap, which
// could be a revocation that someone removed.
func readRecords(ctx context.Context, db postgres.Querier, from int64) (records []*Record, err error) {
	next := max(from, 1)
	err = Scan(ctx, db, from, func(version int64, id uuid.UUID, event []byte) error {
		record := new(Record)
		if err := json.Unmarshal(event, record); err != nil {
			return fmt.Errorf("registry event %d is damaged: %w", version, err)
		}
		if version != next || record.Version != version || record.ID != id {
			return fmt.Errorf("registry event %d is missing or damaged: run verifierd audit", next)
		}
		records, next = append(records, record), next+1
		return nil
	})
	return records, err
}

// Scan calls fn on the stored events from a version on, oldest first, without checking them.
func Scan(ctx context.Context, db postgres.Querier, from int64, fn func(version int64, id uuid.UUID, event []byte) error) error {
	var (
		version int64
		id      uuid.UUID
		event   []byte
	)
	// Planned each time: a plan kept from when there were few events would go on reading them all.
	rows, _ := db.Query(ctx, "SELECT version, id, event FROM registry_events WHERE version >= $1::bigint ORDER BY version", pgx.QueryExecModeExec, from)
	_, err := pgx.ForEachRow(rows, []any{&version, &id, &event}, func() error { return fn(version, id, event) })
	return err
}
