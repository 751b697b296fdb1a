package retention

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/verify"
)

// Shortest is the shortest retention floor that the database accepts. The retention floor is the
// age below which the database refuses to drop evidence.
const Shortest = 24 * time.Hour

// margin allows for clocks that differ.
const margin = Shortest

// Check refuses a retention so short that a retry could find its first verdict dropped. A keep of
// zero means that evidence is kept for ever.
func Check(keep time.Duration, limits verify.Limits) error {
	if keep != 0 && (keep < margin || keep-margin < limits.MaxLifetime || keep-margin-limits.MaxLifetime < limits.Leeway) {
		return fmt.Errorf("--retention must be at least --max-lifetime (%s) plus --leeway (%s) plus 24h, since a retry is answered with its first verdict", limits.MaxLifetime, limits.Leeway)
	}
	return nil
}

// SetFloor sets an explicit retention floor. The pool must connect as the database's owner. No
// replica can then drop evidence younger than keep, or any evidence if keep is zero. Only another
// call of SetFloor lowers an explicit floor.
func SetFloor(ctx context.Context, pool *pgxpool.Pool, keep time.Duration) error {
	return updateFloor(ctx, pool, "SET keep_for = make_interval(secs => nullif($1::float8, 0)), explicit = true", keep)
}

func updateFloor(ctx context.Context, pool *pgxpool.Pool, clauses string, keep time.Duration) error {
	err := postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
		tx.Queue("UPDATE retention_floor "+clauses, keep.Truncate(time.Second).Seconds())
		return nil
	})
	if err != nil {
		return fmt.Errorf("setting the retention floor: %w", err)
	}
	return nil
}

// readFloor reports whether the retention floor allows a retention, and whether this role may
// change it.
func readFloor(ctx context.Context, pool *pgxpool.Pool, keep time.Duration) (allowed, owner bool, err error) {
	err = pool.QueryRow(ctx, `SELECT coalesce(keep_for <= make_interval(secs => $1::float8), false), has_table_privilege('retention_floor', 'UPDATE')
		FROM retention_floor`, keep.Seconds()).Scan(&allowed, &owner)
	if err != nil {
		return false, false, fmt.Errorf("reading the retention floor: %w", err)
	}
	return allowed, owner, nil
}

// Claim makes sure that the retention floor suits a replica's retention. A replica that runs as
// the owner lowers a floor that is not explicit, and obeys an explicit one with a warning. For any
// other replica, Claim fails unless the floor already allows the retention.
func Claim(ctx context.Context, pool *pgxpool.Pool, keep time.Duration, log *slog.Logger) error {
	allowed, owner, err := readFloor(ctx, pool, keep)
	switch {
	case err != nil || allowed:
		return err
	case owner:
		if err := updateFloor(ctx, pool, "SET keep_for = make_interval(secs => $1::float8) WHERE NOT explicit", keep); err != nil {
			return err
		}
		allowed, _, err = readFloor(ctx, pool, keep)
		if err == nil && !allowed {
			log.Warn("evidence is kept for longer than --retention, because of the floor that the owner set: `verifierd migrate --retention` changes that", "retention", keep)
		}
		return err
	}
	return fmt.Errorf("the database's owner has not allowed evidence to be dropped after %s: as the owner, run `verifierd migrate --retention %[1]s`", keep)
}
