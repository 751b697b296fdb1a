package replaystore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/clock"
)

const (
	// takeover is how long the sweeping replica must be silent before another replica takes
	// over.
	takeover    = 5 * time.Second
	stepTimeout = 10 * time.Second
)

// Tables lists the tables that are pruned.
var Tables = [...]string{"replay_claims", "replay_positions"}

// Pruner deletes expired replay state, going by the trusted time. Every replica runs one,
// but only one at a time sweeps each table.
type Pruner struct {
	pool  *pgxpool.Pool
	clock *clock.Clock
	log   *slog.Logger
	id    pgtype.UUID
}

// NewPruner returns one replica's pruner.
func NewPruner(pool *pgxpool.Pool, trusted *clock.Clock, log *slog.Logger) *Pruner {
	return &Pruner{pool: pool, clock: trusted, log: log, id: postgres.UUID(uuid.New())}
}

// Run sweeps every table until ctx ends. It logs errors and keeps trying.
func (p *Pruner) Run(ctx context.Context) {
	var sweeps sync.WaitGroup
	for _, table := range Tables {
		sweeps.Go(func() { p.sweep(ctx, table) })
	}
	sweeps.Wait()
}

func (p *Pruner) sweep(ctx context.Context, table string) {
	var pace pace
	for pause := idlePause; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		start := time.Now()
		step, err := p.Step(ctx, table)
		pause = pace.pause(step, time.Since(start), err)
		if err != nil && ctx.Err() == nil {
			p.log.Warn("could not prune replay state", "table", table, "error", err)
		}
	}
}

// A Step is the result of sweeping one range of a table's pages. It is zero if another replica
// is sweeping the table, or if this one has no trusted time.
type Step struct {
	Deleted, TablePages int64
	pages               pageRange
	// written is PostgreSQL's count of the rows inserted into the table, a second or so behind.
	written int64
	// expiredBefore is just after the latest expiry among the expired rows in the range. It is
	// zero if no row has expired.
	expiredBefore time.Time
}

type pageRange struct{ from, to string }

const inPages = " WHERE ctid >= $1::text::tid AND ctid < $2::text::tid"

// Step sweeps the next range of pages of table, which must be one of Tables. It commits the
// new prune floor before it deletes any row, so a crash between the two only leaves rows for
// the next pass.
func (p *Pruner) Step(ctx context.Context, table string) (step Step, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	now := p.clock.Latest().Trusted
	if now.IsZero() {
		return step, nil // A replica whose clock agrees with the database's will take over.
	}
	err = postgres.Transact(ctx, p.pool, func(tx *postgres.Tx) error { return p.raiseFloor(ctx, tx, table, now, &step) })
	if err != nil {
		return step, fmt.Errorf("raise the prune floor: %w", err)
	}
	if step.expiredBefore.IsZero() {
		return step, nil
	}
	err = postgres.Transact(ctx, p.pool, func(tx *postgres.Tx) error {
		// A row that a verdict has locked is left for the next pass, so pruning never waits.
		// A floor that is in the future must not take live rows with it.
		tx.Queue(`WITH deleted AS (DELETE FROM `+table+` WHERE ctid = ANY (ARRAY (
				SELECT ctid FROM `+table+inPages+` AND expires_at < (SELECT least(pruned_before, $3::timestamptz) FROM replay_bounds WHERE only_row)
				FOR UPDATE SKIP LOCKED)) RETURNING 1)
			SELECT count(*) FROM deleted`, step.pages.from, step.pages.to, now,
		).QueryRow(func(row pgx.Row) error { return row.Scan(&step.Deleted) })
		return nil
	})
	if err != nil {
		return step, fmt.Errorf("delete expired rows: %w", err)
	}
	return step, nil
}

// raiseFloor claims the next range of pages, and raises the prune floor to just after the
// expired rows in it. It does not raise the floor all the way to now, so that the floor
// stays as low as it safely can.
func (p *Pruner) raiseFloor(ctx context.Context, tx *postgres.Tx, table string, now time.Time, step *Step) error {
	db, err := tx.Querier(ctx)
	if err != nil {
		return err
	}
	var page int64
	// A pass runs from the last page to the first. Going forwards, it would never end on a
	// table that grows faster than it is swept.
	err = db.QueryRow(ctx, `
		UPDATE replay_sweeps SET sweeper = $2, swept_at = now(), page = least(nullif(page, 0) - $3, size.pages / $3 * $3)
		FROM (SELECT pg_relation_size($1::text::regclass) / current_setting('block_size')::bigint AS pages) AS size
		WHERE name = $1::text AND (sweeper = $2 OR abs(extract(epoch FROM now() - swept_at)) > $4::float8)
		RETURNING page, size.pages, pg_stat_get_tuples_inserted($1::text::regclass)`, table, p.id, int64(stepPages), takeover.Seconds()).Scan(&page, &step.TablePages, &step.written)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil // Another replica is sweeping.
	}
	if err != nil {
		return err
	}
	step.pages = pageRange{fmt.Sprintf("(%d,0)", page), fmt.Sprintf("(%d,0)", page+stepPages)}
	var last pgtype.Timestamptz
	err = db.QueryRow(ctx, "SELECT max(expires_at) FROM "+table+inPages+" AND expires_at < $3::timestamptz", step.pages.from, step.pages.to, now).Scan(&last)
	if err != nil || !last.Valid {
		return err
	}
	step.expiredBefore = last.Time.Add(time.Microsecond)
	tx.Queue("UPDATE replay_bounds SET pruned_before = $1::timestamptz WHERE only_row AND pruned_before < $1::timestamptz", step.expiredBefore)
	return nil
}

// Floor returns the prune floor: replay state that expired before this time may have been
// deleted.
func Floor(ctx context.Context, db postgres.Querier) (floor time.Time, err error) {
	err = db.QueryRow(ctx, "SELECT pruned_before FROM replay_bounds WHERE only_row").Scan(&floor)
	if err != nil {
		return time.Time{}, fmt.Errorf("read the prune floor: %w", err)
	}
	return floor, nil
}

// LowerFloor queues the statement that lowers the prune floor, and that raises the restore fence to
// make up for it. The fence must be later than the creation of every leaf whose accept has been
// pruned. The fence that results is stored in *raised. Only the owner of the tables may do this.
func LowerFloor(tx *postgres.Tx, floor, fence time.Time, raised *time.Time) {
	tx.Queue(`UPDATE replay_bounds SET pruned_before = $1::timestamptz, restored_at = greatest(restored_at, $2::timestamptz)
		WHERE only_row RETURNING restored_at`, floor, fence).QueryRow(func(row pgx.Row) error { return row.Scan(raised) })
}
