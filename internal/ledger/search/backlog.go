package search

import (
	"context"
	"fmt"

	"github.com/verifierd/verifierd/internal/postgres"
)

// Backlog returns the number of committed transactions whose documents are still in the queue.
func Backlog(ctx context.Context, db postgres.Querier) (count int64, err error) {
	err = db.QueryRow(ctx, "SELECT count(*) FROM search_queue").Scan(&count)
	if err != nil {
		return 0, fmt.Errorf("count the search queue: %w", err)
	}
	return count, nil
}
