package backup

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry/journal"
	"github.com/verifierd/verifierd/receipt"
)

// repeatErasures erases the content that a journal's erasures covered, but not what was
// supplied again after them. It returns an event for each receipt that lost a copy.
func repeatErasures(ctx context.Context, tx *postgres.Tx, entries []journal.Entry) ([]api.Event, error) {
	var (
		ids    [][]byte
		owners []string
		times  []time.Time
	)
	for _, entry := range entries {
		if erasure := entry.Erasure; erasure != nil {
			ids = append(ids, erasure.ReceiptID[:])
			owners = append(owners, erasure.Owner)
			times = append(times, erasure.At)
		}
	}
	db, err := tx.Querier(ctx)
	if err != nil {
		return nil, err
	}
	rows, _ := db.Query(ctx, `WITH erased AS (
			DELETE FROM contents USING unnest($1::bytea[], $2::text[], $3::timestamptz[]) AS erasure (receipt_id, owner, erased_at)
			WHERE contents.receipt_id = erasure.receipt_id AND erasure.owner IN ('', contents.owner) AND kept_at <= erased_at
			RETURNING contents.receipt_id
		) SELECT DISTINCT receipt_id FROM erased ORDER BY receipt_id`, ids, owners, times)
	events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (api.Event, error) {
		id, err := pgx.RowTo[[]byte](row)
		if err != nil {
			return api.Event{}, err
		}
		return api.Event{Action: api.ContentErasedAction, Subject: receipt.Hash(id).String(), Reason: "from a journal"}, nil
	})
	if err != nil {
		return nil, fmt.Errorf("repeating the journals' erasures: %w", err)
	}
	return events, nil
}
