package search

import (
	"context"

	"github.com/verifierd/verifierd/internal/postgres"
)

// Backlog counts the transactions that have committed but are not yet in a segment.
func Backlog(ctx context.Context, db postgres.Querier) (count int64, err error) {
	err = db.QueryRow(ctx, "SELECT count(*) FROM search_queue").Scan(&count)
	return count, err
}
