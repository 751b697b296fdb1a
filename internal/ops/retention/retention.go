// Package retention drops old evidence, and leaves the log whole.
//
// A drop is first announced in the log. Its rows go hours later, so that an
// audit that began before the announcement has ended, and a few at a time.
package retention

import (
	"context"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog"
)

const (
	passInterval = time.Minute
	// noticeInterval is the least time between announcements, and grace how long each stands before its rows go.
	noticeInterval, grace = 24 * time.Hour, 12 * time.Hour

	stepRows, stepContents = 1000, 32
	stepTimeout            = time.Minute
	// restFactor is how much longer than a step the pause after it is.
	restFactor = 3
)

// Dropper drops what is older than Keep. Any number of replicas may run one.
type Dropper struct {
	Pool     *pgxpool.Pool
	Registry *registry.Registry
	Translog *translog.Log
	Keep     time.Duration
	Log      *slog.Logger
}

// Run makes passes until ctx ends.
func (d *Dropper) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if err := d.Pass(ctx); err != nil && ctx.Err() == nil {
			d.Log.Warn("could not drop old evidence", "error", err)
		}
		pause(ctx, passInterval)
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// Pass drops what was announced long enough ago, and announces more if that is due.
func (d *Dropper) Pass(ctx context.Context) error {
	cutoff, ripe, err := d.plan(ctx)
	if err == nil && !ripe.IsZero() {
		err = d.drop(ctx, ripe)
	}
	if err != nil || cutoff.IsZero() {
		return err
	}
	return d.announce(ctx, cutoff)
}

// plan returns the time before which evidence is old, and the one before which it may go now.
// Either is zero if there is none. The owner may have raised the floor since this replica started.
func (d *Dropper) plan(ctx context.Context) (cutoff, ripe time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var old, announced pgtype.Timestamptz
	// This replica's clock can only hold the database's back, so that one wrong clock drops nothing early.
	err = d.Pool.QueryRow(ctx, `
		SELECT cutoff, (SELECT max(least(drop_before, cutoff)) FROM retention_notices WHERE announced_at < now() - make_interval(secs => $3::float8))
		FROM date_trunc('second', least(now(), $1::timestamptz) -
			(SELECT greatest(keep_for, make_interval(secs => $2::float8)) FROM retention_floor WHERE keep_for IS NOT NULL)) AS cutoff`,
		time.Now(), d.Keep.Seconds(), grace.Seconds()).Scan(&old, &announced)
	if cutoff = old.Time; err != nil || !old.Valid || !announced.Valid {
		return cutoff, ripe, err
	}
	signed, err := d.Translog.DropsAreSigned(ctx, d.Pool)
	if signed {
		ripe = announced.Time
	}
	return cutoff, ripe, err
}

func idAt(t time.Time) pgtype.UUID { return postgres.UUID(ledger.FirstID(t)) }

func (d *Dropper) announce(ctx context.Context, cutoff time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	isDue := func(db postgres.Querier) (due bool, err error) {
		err = db.QueryRow(ctx, `SELECT NOT EXISTS (SELECT FROM retention_notices WHERE announced_at > now() - make_interval(secs => $3::float8))
			AND ((SELECT id FROM verdicts ORDER BY id LIMIT 1) < $1::uuid OR (SELECT id FROM deposits ORDER BY id LIMIT 1) < $1::uuid
				OR (SELECT min(kept_at) FROM contents) < $2::timestamptz) IS TRUE`, idAt(cutoff), cutoff, noticeInterval.Seconds()).Scan(&due)
		return due, err
	}
	// Asked first without the registry's lock, for which verdicts wait.
	if due, err := isDue(d.Pool); err != nil || !due {
		return err
	}
	event, err := d.Translog.DropEvent(ctx, d.Pool, cutoff)
	if err != nil {
		return err
	}
	return d.Registry.Announce(ctx, func(tx *postgres.Tx) (*api.Event, error) {
		db, err := tx.Querier(ctx)
		if err != nil {
			return nil, err
		}
		if due, err := isDue(db); err != nil || !due {
			return nil, err
		}
		tx.Queue("INSERT INTO retention_notices (drop_before) VALUES ($1::timestamptz)", cutoff)
		return event, nil
	})
}

// drop takes content first, so that none is left that no receipt leads to.
func (d *Dropper) drop(ctx context.Context, before time.Time) error {
	err := inSteps(ctx, func(ctx context.Context) (bool, error) {
		// The database does not hold content to the floor, since those who supplied it may erase it.
		tag, err := d.Pool.Exec(ctx, `DELETE FROM contents WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM contents WHERE kept_at < $1::timestamptz AND kept_at < (SELECT now() - keep_for FROM retention_floor)
			ORDER BY kept_at LIMIT $2::int FOR UPDATE SKIP LOCKED))`, before, stepContents)
		return tag.RowsAffected() > 0, err
	})
	for _, table := range []string{"verdicts", "deposits"} {
		if err == nil {
			err = d.dropRows(ctx, table, before)
		}
	}
	return err
}

func (d *Dropper) dropRows(ctx context.Context, table string, before time.Time) error {
	last := postgres.UUID(uuid.Nil)
	return inSteps(ctx, func(ctx context.Context) (bool, error) {
		err := postgres.Transact(ctx, d.Pool, func(tx *postgres.Tx) error {
			tx.Queue("SELECT drop_evidence($1::text, $2::uuid, $3::uuid, $4::int)", table, last, idAt(before), stepRows).
				QueryRow(func(row pgx.Row) error { return row.Scan(&last) })
			return nil
		})
		if err != nil {
			return false, err
		}
		// The index keeps pace, so that it too goes a little at a time.
		reached := before
		if last.Valid {
			reached = ledger.TimeOf(last.Bytes)
		}
		return last.Valid, search.DropBefore(ctx, d.Pool, reached)
	})
}

func inSteps(ctx context.Context, step func(context.Context) (more bool, err error)) error {
	for {
		start := time.Now()
		bounded, cancel := context.WithTimeout(ctx, stepTimeout)
		more, err := step(bounded)
		cancel()
		if err != nil || !more {
			return err
		}
		pause(ctx, restFactor*time.Since(start))
	}
}
