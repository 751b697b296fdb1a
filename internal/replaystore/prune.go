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
)

const (
	// takeover is how long a replica must have left off sweeping before another carries on.
	takeover    = 5 * time.Second
	stepTimeout = 10 * time.Second
)

// Tables are those that are pruned.
var Tables = [...]string{"replay_claims", "replay_positions"}

// Pruner removes expired replay state, by the database's clock. One replica at a time does the work.
type Pruner struct {
	pool *pgxpool.Pool
	log  *slog.Logger
	id   pgtype.UUID
}

// NewPruner returns one replica's pruner.
func NewPruner(pool *pgxpool.Pool, log *slog.Logger) *Pruner {
	return &Pruner{pool: pool, log: log, id: postgres.UUID(uuid.New())}
}

// Run sweeps until ctx ends.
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

// A Step is one range of a table's pages, swept. It is zero while another replica is sweeping.
type Step struct {
	Deleted, TablePages int64
	pages               pageRange
	// written is PostgreSQL's count of the rows inserted into the table, a second or so behind.
	written int64
	// expiredBefore is just after the last expiry among the rows that are due. It is zero if none is.
	expiredBefore time.Time
}

type pageRange struct{ from, to string }

const inPages = " WHERE ctid >= $1::text::tid AND ctid < $2::text::tid"

// Step sweeps the next pages of one of Tables. The floor is durable before a
// row goes, so a crash between the two leaves only rows for the next pass.
func (p *Pruner) Step(ctx context.Context, table string) (step Step, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err = postgres.Transact(ctx, p.pool, func(tx *postgres.Tx) error { return p.raiseFloor(ctx, tx, table, &step) })
	if err != nil || step.expiredBefore.IsZero() {
		return step, err
	}
	err = postgres.Transact(ctx, p.pool, func(tx *postgres.Tx) error {
		// A row that a verdict has locked is left for the next pass, so pruning never waits.
		tx.Queue(`WITH deleted AS (DELETE FROM `+table+` WHERE ctid = ANY (ARRAY (
				SELECT ctid FROM `+table+inPages+` AND expires_at < (SELECT pruned_before FROM replay_bounds WHERE only_row)
				FOR UPDATE SKIP LOCKED)) RETURNING 1)
			SELECT count(*) FROM deleted`, step.pages.from, step.pages.to,
		).QueryRow(func(row pgx.Row) error { return row.Scan(&step.Deleted) })
		return nil
	})
	return step, err
}

// raiseFloor takes the next pages, and raises the floor over their expired rows.
// It goes no further than those, so that a clock that jumps years ahead and
// back again does not leave every new receipt expired.
func (p *Pruner) raiseFloor(ctx context.Context, tx *postgres.Tx, table string, step *Step) error {
	db, err := tx.Querier(ctx)
	if err != nil {
		return err
	}
	var page int64
	// From the last page back to the first. Going forwards, a pass would never end on a table that grows faster.
	err = db.QueryRow(ctx, `
		UPDATE replay_sweeps SET sweeper = $2, swept_at = now(), page = least(nullif(page, 0) - $3, size.pages / $3 * $3)
		FROM (SELECT pg_relation_size($1::text::regclass) / current_setting('block_size')::bigint AS pages) AS size
		WHERE name = $1::text AND (sweeper = $2 OR abs(extract(epoch FROM now() - swept_at)) > $4::float8)
		RETURNING page, size.pages, pg_stat_get_tuples_inserted($1::text::regclass)`, table, p.id, int64(stepPages), takeover.Seconds()).Scan(&page, &step.TablePages, &step.written)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	step.pages = pageRange{fmt.Sprintf("(%d,0)", page), fmt.Sprintf("(%d,0)", page+stepPages)}
	var last pgtype.Timestamptz
	err = db.QueryRow(ctx, "SELECT max(expires_at) FROM "+table+inPages+" AND expires_at < now()", step.pages.from, step.pages.to).Scan(&last)
	if err == nil && last.Valid {
		step.expiredBefore = last.Time.Add(time.Microsecond)
		tx.Queue("UPDATE replay_bounds SET pruned_before = $1::timestamptz WHERE only_row AND pruned_before < $1::timestamptz", step.expiredBefore)
	}
	return err
}

// Floor returns the time before which state may have been pruned.
func Floor(ctx context.Context, db postgres.Querier) (floor time.Time, err error) {
	err = db.QueryRow(ctx, "SELECT pruned_before FROM replay_bounds WHERE only_row").Scan(&floor)
	return floor, err
}
