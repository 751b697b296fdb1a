package translog

import (
	"context"

	"github.com/verifierd/verifierd/internal/postgres"
)

// Backlog counts the transactions that have committed but are not yet in the tree.
func Backlog(ctx context.Context, db postgres.Querier) (count int64, err error) {
	err = db.QueryRow(ctx, "SELECT count(*) FROM log_queue").Scan(&count)
	return count, err
}
