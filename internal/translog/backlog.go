package translog

import (
	"context"
	"fmt"

	"github.com/verifierd/verifierd/internal/postgres"
)

// Backlog counts the transactions that have committed but are not yet in the tree.
func Backlog(ctx context.Context, db postgres.Querier) (int64, error) {
	var count int64
	if err := db.QueryRow(ctx, "SELECT count(*) FROM log_queue").Scan(&count); err != nil {
		return 0, fmt.Errorf("counting the log's queue: %w", err)
	}
	return count, nil
}
