// Package continuity stops verdicts on a database that has lost commits.
//
// A transaction that matters leaves a mark, which the replica remembers once the
// commit is confirmed. Each later one looks for the marks in its first round
// trip. Whoever misses one records the loss under the log's key, and so stops
// every replica until `verifierd restored` gives the log another.
package continuity

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
)

// Options are the choices that an operator has made for a Guard.
type Options struct {
	// StateDir keeps the high-water mark of a data directory that holds the embedded database.
	// Only one process at a time may use it. If it is empty, no such mark is kept.
	StateDir datadir.Dir
	// AssumeDurableStorage allows verdicts while PostgreSQL has fsync or full_page_writes off.
	AssumeDurableStorage bool
}

// Config says which database a replica belongs to.
type Config struct {
	Options
	// LogKey is the log's key as the replica found it. EndedKeys are those that a restore put an end to.
	LogKey    string
	EndedKeys []string
	// File, in DataDir, keeps the marks over a restart.
	DataDir datadir.Dir
	File    string
	Log     *slog.Logger
}

// Guard is one replica's memory of its commits. A nil one, for commands, checks nothing.
type Guard struct {
	Config
	memory
	highWater highWater
}

// Stop is why no verdict may be given. It wraps the *api.Problem that tells callers.
type Stop struct{ problem error }

func (s *Stop) Error() string { return s.problem.Error() }
func (s *Stop) Unwrap() error { return s.problem }

// IsStop reports whether err is, or wraps, a Stop.
func IsStop(err error) bool {
	_, ok := errors.AsType[*Stop](err)
	return ok
}

func stopFor(cause string) error {
	return &Stop{errkind.Unavailable.Errorf("verdicts have stopped, since the database may have lost accepts and revocations: %s. "+
		"Its operator must bring back the newer data, or run `verifierd restored`", cause)}
}

var (
	errOtherLog = &Stop{errkind.Unavailable.Errorf(
		"verdicts have stopped here, since the database's log is not the one that this replica started with, as after `verifierd restored`: restart this replica")}
	errStandby = errkind.Unavailable.Errorf("the database is read-only and behind this replica, like a standby that is not promoted yet")
)

// home is as stored in the database that the migration or AdoptDatabase ran on, and in no copy made from a dump.
const home = "ARRAY['home_marker'::regclass::oid, tableoid]"

// The scalar subquery keeps the plan at one probe for each mark, whatever the statistics say.
const look = `SELECT
	coalesce((SELECT verifier_key FROM log_identity ORDER BY restores DESC LIMIT 1), ''),
	(SELECT cause FROM commit_losses WHERE log_key = $1::text),
	EXISTS (SELECT FROM unnest($2::uuid[], $3::bigint[]) AS known (lane, step)
	        WHERE (SELECT true FROM commit_marks WHERE lane = known.lane AND step >= known.step LIMIT 1) IS NULL),
	home IS DISTINCT FROM ` + home + `, current_setting('transaction_read_only') = 'on', ` + postgres.UnsafeSettings + `
	FROM replay_bounds WHERE only_row`

// AdoptDatabase queues what makes a copy the database itself. It takes the owner.
func AdoptDatabase(tx *postgres.Tx) {
	tx.Queue("DROP SEQUENCE home_marker")
	tx.Queue("CREATE SEQUENCE home_marker")
	tx.Queue("UPDATE replay_bounds SET home = " + home)
}

// A Check is what one transaction found. Its methods are for after the first flush.
type Check struct {
	tx     *postgres.Tx
	err    error
	logKey string // the database's
	loss   string // a cause that the database has no record of yet
	turn   *turn
}

var errNotRead = errors.New("the database's marks have not been read")

// Err is nil if the transaction may give verdicts.
func (c *Check) Err() error { return c.err }

// Mark makes every later transaction insist on this one, if it commits. As a
// write, it also makes the commit wait for the standby. It does nothing after an Err.
func (c *Check) Mark() {
	if c.turn != nil && !c.turn.marked && c.err == nil {
		c.turn.mark(c.tx)
	}
}

// Record queues a loss that the caller found in this transaction, which must then commit.
func (c *Check) Record(cause string) {
	c.tx.Queue("INSERT INTO commit_losses (log_key, cause) VALUES ($1::text, $2::text) ON CONFLICT DO NOTHING", c.logKey, cause)
	c.err = stopFor(cause)
}

// Transact is postgres.Transact, with a check that travels in the first round trip.
func (g *Guard) Transact(ctx context.Context, pool *pgxpool.Pool, fn func(*postgres.Tx, *Check) error) error {
	if g == nil {
		return postgres.Transact(ctx, pool, func(tx *postgres.Tx) error { return fn(tx, new(Check)) })
	}
	found, err := g.transact(ctx, pool, fn)
	if found.loss != "" {
		g.record(ctx, pool)
	}
	return err
}

// record looks again, since the next connection may lead to a server that lacks nothing.
func (g *Guard) record(ctx context.Context, pool *pgxpool.Pool) {
	_, err := g.transact(ctx, pool, func(tx *postgres.Tx, check *Check) error {
		err := tx.Flush(ctx)
		if err == nil && check.loss != "" {
			check.Record(check.loss)
		}
		return err
	})
	if err != nil {
		g.Log.Warn("could not tell the other replicas that the database has lost commits", "error", err)
	}
}

func (g *Guard) transact(ctx context.Context, pool *pgxpool.Pool, fn func(*postgres.Tx, *Check) error) (*Check, error) {
	check := &Check{err: errNotRead}
	err := postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
		check.tx, check.turn = tx, g.begin()
		lanes, steps := check.turn.known.arrays()
		tx.Queue(look, g.LogKey, lanes, steps).QueryRow(func(row pgx.Row) error { return g.read(row, check) })
		return fn(tx, check)
	})
	if check.turn != nil {
		g.end(check.turn, err == nil)
		if err == nil && check.turn.marked {
			g.raiseHighWater()
		}
	}
	return check, err
}

func (g *Guard) read(row pgx.Row, c *Check) error {
	var (
		recorded                  *string
		missing, copied, readOnly bool
		unsafeSettings            string
	)
	if err := row.Scan(&c.logKey, &recorded, &missing, &copied, &readOnly, &unsafeSettings); err != nil {
		return err
	}
	switch c.err = nil; {
	case c.logKey == g.LogKey && recorded != nil:
		c.err = stopFor(*recorded)
	case slices.Contains(g.EndedKeys, c.logKey):
		c.loss = "it is from before the last restore"
	case c.logKey != g.LogKey:
		c.err = errOtherLog
	case copied:
		c.loss = "it was loaded from a dump"
	case missing && readOnly:
		c.err = errStandby
	case missing:
		c.loss = "it lacks a commit that it had confirmed to a replica"
	case unsafeSettings != "" && !g.AssumeDurableStorage:
		// A reload or a failover can change these after the replica has started.
		c.err = &Stop{errkind.Unavailable.Errorf("verdicts have stopped: %v", postgres.NotDurableError(unsafeSettings))}
	}
	if c.loss != "" {
		c.err = stopFor(c.loss)
	}
	return nil
}
