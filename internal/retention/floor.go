package retention

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/verify"
)

// Shortest is the least that the database takes as a floor.
const Shortest = 24 * time.Hour

// margin allows for clocks that differ.
const margin = Shortest

// Check refuses a retention under which a retry could miss its first verdict. Zero is for ever.
func Check(keep time.Duration, limits verify.Limits) error {
	if keep != 0 && (keep < margin || keep-margin < limits.MaxLifetime || keep-margin-limits.MaxLifetime < limits.Leeway) {
		return fmt.Errorf("--retention must be at least --max-lifetime (%s) plus --leeway (%s) plus 24h, since a retry is answered with its first verdict", limits.MaxLifetime, limits.Leeway)
	}
	return nil
}

// SetFloor is for the database's owner. No replica can drop evidence that is younger, or any if it is zero.
func SetFloor(ctx context.Context, pool *pgxpool.Pool, keep time.Duration) error {
	return postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
		tx.Queue("UPDATE retention_floor SET keep_for = make_interval(secs => nullif($1::float8, 0))", keep.Truncate(time.Second).Seconds())
		return nil
	})
}

// Claim makes sure that the floor allows a retention. A replica that runs as the owner lowers it itself.
func Claim(ctx context.Context, pool *pgxpool.Pool, keep time.Duration) error {
	var allowed, owner bool
	err := pool.QueryRow(ctx, `SELECT coalesce(keep_for <= make_interval(secs => $1::float8), false), has_table_privilege('retention_floor', 'UPDATE')
		FROM retention_floor`, keep.Seconds()).Scan(&allowed, &owner)
	switch {
	case err != nil || allowed:
		return err
	case owner:
		return SetFloor(ctx, pool, keep)
	}
	return fmt.Errorf("the database's owner has not allowed evidence to be dropped after %s: as the owner, run `verifierd migrate --retention %[1]s`", keep)
}
