// Package clock provides the trusted time, by which replay state is pruned and evidence is dropped.
// Neither can be undone, so no single clock may decide them.
//
// The trusted time advances only while the database's clock and the replica's agree. The two may
// be one and the same, as with the embedded database, so its progress is also bounded by the
// monotonic time that has elapsed.
package clock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
)

const (
	// Tolerance is how far two clocks may differ and still agree.
	Tolerance = 5 * time.Second
	// MaxLag is how far the trusted time may be behind the clocks before that raises an alarm.
	MaxLag = time.Hour

	updateTimeout = 5 * time.Second
)

// A DisagreementError says how far the database's clock is ahead of this machine's.
type DisagreementError time.Duration

func (ahead DisagreementError) Error() string {
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("the clocks disagree: the database's is %s %s this machine's, so correct the one that is wrong",
		time.Duration(ahead).Abs().Round(time.Second), direction)
}

// Agreed returns the earlier of the database's time and the time that now gives. If they differ by
// more than Tolerance, it returns a DisagreementError.
func Agreed(ctx context.Context, db postgres.Querier, now func() time.Time) (time.Time, error) {
	// A reading on each side of the query keeps a slow answer from looking like a wrong clock.
	before := now()
	var database time.Time
	if err := db.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&database); err != nil {
		return time.Time{}, fmt.Errorf("read the database's clock: %w", err)
	}
	after := now().Round(0)
	switch {
	case database.Before(before.Add(-Tolerance)) || database.After(after.Add(Tolerance)):
		return time.Time{}, DisagreementError(database.Sub(after))
	case database.Before(after):
		return database, nil
	}
	return after, nil
}

// Confirm queues the statement that makes a time trusted at once, on an operator's word. Running
// replicas follow it.
func Confirm(tx *postgres.Tx, now time.Time) {
	tx.Queue("UPDATE trusted_time SET reached = $1::timestamptz WHERE only_row", now)
}

// A Reading is the result of comparing the clocks.
type Reading struct {
	// Trusted is a time that has passed. It is zero if the clocks have not been read, or disagree.
	Trusted time.Time
	// Lag is how far Trusted is behind the clocks.
	Lag time.Duration
	// Disagree is true if the database's clock and the replica's differ by more than Tolerance.
	Disagree bool
}

// A Clock keeps one replica's trusted time.
type Clock struct {
	pool   *pgxpool.Pool
	now    func() time.Time
	log    *slog.Logger
	opened time.Time // the origin of monotonic time
	bound  bound     // used only by Update
	latest atomic.Pointer[Reading]
}

// New returns a clock that trusts no time until Update succeeds. now is the replica's own clock,
// or nil for time.Now.
func New(pool *pgxpool.Pool, now func() time.Time, log *slog.Logger) *Clock {
	if now == nil {
		now = time.Now
	}
	c := &Clock{pool: pool, now: now, log: log, opened: time.Now()}
	c.latest.Store(new(Reading))
	return c
}

// Latest returns the result of the last Update that succeeded. It is safe for concurrent use.
func (c *Clock) Latest() Reading { return *c.latest.Load() }

// Update compares the clocks, and advances the trusted time. It logs a clock that is wrong, and
// returns an error only if the database fails. It is not for concurrent use.
func (c *Clock) Update(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	previous := c.Latest()
	var stored pgtype.Timestamptz
	if err := c.pool.QueryRow(ctx, "SELECT reached FROM trusted_time WHERE only_row").Scan(&stored); err != nil {
		return fmt.Errorf("read the trusted time: %w", err)
	}
	agreed, err := Agreed(ctx, c.pool, c.now)
	if _, disagree := errors.AsType[DisagreementError](err); disagree {
		c.latest.Store(&Reading{Disagree: true})
		if !previous.Disagree {
			c.log.Error("this replica has paused pruning and retention", "error", err)
		}
		return nil
	}
	if err != nil {
		return err
	}

	next := c.bound
	trusted := next.advance(stored.Time, agreed, time.Since(c.opened)).Truncate(time.Microsecond)
	// The condition leaves alone a time that another replica or an operator has stored meanwhile.
	err = postgres.Transact(ctx, c.pool, func(tx *postgres.Tx) error {
		tx.Queue(`UPDATE trusted_time SET reached = greatest(reached, $1::timestamptz)
			WHERE only_row AND reached IS NOT DISTINCT FROM $2::timestamptz`, trusted, stored)
		return nil
	})
	if err != nil {
		return fmt.Errorf("store the trusted time: %w", err)
	}
	c.bound = next
	reading := Reading{Trusted: trusted, Lag: agreed.Sub(trusted)}
	c.latest.Store(&reading)
	if previous.Disagree {
		c.log.Info("the clocks agree again")
	}
	if reading.Lag > MaxLag && previous.Lag <= MaxLag {
		c.log.Warn("the clocks have jumped ahead, or no replica has run for a while, so pruning lags and retention waits: "+
			"if the time is right, they catch up by themselves, or at once after `verifierd reset-clock`", "lag", reading.Lag.Round(time.Second))
	}
	return nil
}
