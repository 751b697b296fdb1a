package ledger

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/internal/postgres"
)

// idPageSize keeps each statement short, so that none holds up a vacuum.
const idPageSize = 16384

// ScanIDs calls fn, in order, on the id of every verdict that was stored before the call.
// It may include some that were stored since.
func ScanIDs(ctx context.Context, db postgres.Querier, fn func(uuid.UUID) error) error {
	var last pgtype.UUID
	for above := "$1::uuid IS NULL"; ; above = "id > $1::uuid" {
		rows, _ := db.Query(ctx, "SELECT id FROM verdicts WHERE "+above+" ORDER BY id LIMIT $2::int", last, idPageSize)
		tag, err := pgx.ForEachRow(rows, []any{&last}, func() error { return fn(last.Bytes) })
		if err != nil || tag.RowsAffected() < idPageSize {
			return err
		}
	}
}

// ScanVerdicts calls fn on those of the verdicts that exist, in any order. fn must not keep the row.
func ScanVerdicts(ctx context.Context, db postgres.Querier, ids []uuid.UUID, fn func(*Verdict) error) error {
	wanted := make([]pgtype.UUID, len(ids))
	for i, id := range ids {
		wanted[i] = postgres.UUID(id)
	}
	var (
		id pgtype.UUID
		v  Verdict
	)
	rows, _ := db.Query(ctx, "SELECT id, consumer, answer, inputs, bundle FROM verdicts WHERE id = ANY($1::uuid[])", wanted)
	_, err := pgx.ForEachRow(rows, []any{&id, &v.Consumer, &v.Answer, &v.Inputs, (*[]byte)(&v.Bundle)}, func() error {
		v.ID = id.Bytes
		return fn(&v)
	})
	return err
}
