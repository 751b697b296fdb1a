// Package clockreset repairs what a wrong clock has left in the database.
package clockreset

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/clock"
	"github.com/verifierd/verifierd/internal/replaystore"
)

// Result reports what Reset did.
type Result struct {
	// Now is the time that is now trusted.
	Now time.Time
	// FormerFloor and Fence are set if the prune floor was in the future, and has been lowered.
	FormerFloor, Fence time.Time
}

// Reset makes the present time trusted. It fails unless this machine's clock agrees with the
// database's. The pool must connect as the owner of the tables. Replicas may be running.
//
// If the prune floor is in the future, Reset lowers it. The database has then forgotten accepts of
// leaves that are still valid, just as after a restore, so Reset also sets the restore fence.
func Reset(ctx context.Context, pool *pgxpool.Pool) (result Result, err error) {
	err = postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
		db, err := tx.Querier(ctx)
		if err != nil {
			return err
		}
		result.Now, err = clock.Agreed(ctx, db, time.Now)
		if err != nil {
			return err
		}
		clock.Confirm(tx, result.Now)
		floor, err := replaystore.Floor(ctx, db)
		if err != nil || !floor.After(result.Now.Add(clock.Tolerance)) {
			return err
		}
		fence, err := fenceFor(ctx, db, result.Now, floor)
		if err != nil {
			return err
		}
		result.FormerFloor = floor
		replaystore.LowerFloor(tx, result.Now, fence, &result.Fence)
		return nil
	})
	if err != nil {
		return Result{}, fmt.Errorf("reset the clock: %w", err)
	}
	return result, nil
}

// fenceFor returns a time after the creation of every leaf whose accept may have been pruned. That
// is the present, unless a replica whose clock was ahead accepted a leaf that is dated later.
func fenceFor(ctx context.Context, db postgres.Querier, now, floor time.Time) (time.Time, error) {
	fence := now.Add(clock.Tolerance) // now is the earlier of two clocks
	// A verdict that was given after the floor accepted only leaves that outlive the floor.
	rows, _ := db.Query(ctx, "SELECT id, answer, inputs, bundle FROM verdicts WHERE id >= $1::uuid AND id < $2::uuid",
		postgres.UUID(ledger.FirstID(now)), postgres.UUID(ledger.FirstID(floor)))
	var row ledger.Verdict
	_, err := pgx.ForEachRow(rows, []any{(*[16]byte)(&row.ID), &row.Answer, &row.Inputs, (*[]byte)(&row.Bundle)}, func() error {
		verdict, err := row.Decode()
		if err != nil || !verdict.Accepted {
			return err
		}
		if leaf := verdict.Bundle.Chain.Leaf(); leaf.ExpiresAt.Before(floor) && !leaf.CreatedAt.Before(fence) {
			fence = leaf.CreatedAt.Add(time.Microsecond)
		}
		return nil
	})
	if err != nil {
		return time.Time{}, fmt.Errorf("read the verdicts that are dated in the future: %w", err)
	}
	return fence, nil
}
