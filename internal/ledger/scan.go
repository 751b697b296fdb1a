package ledger

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/internal/postgres"
)

// idPageSize keeps each statement short, so that none holds up a vacuum.
const idPageSize = 16384

// ScanIDs calls fn, in order, with the id of every verdict that was stored before the call. It
// may include some that were stored since. It stops at fn's first error, and returns it
// wrapped.
func ScanIDs(ctx context.Context, db postgres.Querier, fn func(uuid.UUID) error) error {
	var last pgtype.UUID
	for above := "$1::uuid IS NULL"; ; above = "id > $1::uuid" {
		rows, _ := db.Query(ctx, "SELECT id FROM verdicts WHERE "+above+" ORDER BY id LIMIT $2::int", last, idPageSize)
		tag, err := pgx.ForEachRow(rows, []any{&last}, func() error { return fn(last.Bytes) })
		if err != nil {
			return fmt.Errorf("scan verdict ids: %w", err)
		}
		if tag.RowsAffected() < idPageSize {
			return nil
		}
	}
}

// ScanVerdicts calls fn, in any order, with each of these verdicts that exists. It does not
// check MACs. fn must not keep the Verdict, which is reused. ScanVerdicts stops at fn's first
// error, and returns it wrapped.
func ScanVerdicts(ctx context.Context, db postgres.Querier, ids []uuid.UUID, fn func(*Verdict) error) error {
	var (
		id pgtype.UUID
		v  Verdict
	)
	rows, _ := db.Query(ctx, "SELECT id, consumer, answer, inputs, bundle FROM verdicts WHERE id = ANY($1::uuid[])", uuidArray(ids))
	_, err := pgx.ForEachRow(rows, []any{&id, &v.Consumer, &v.Answer, &v.Inputs, (*[]byte)(&v.Bundle)}, func() error {
		v.ID = id.Bytes
		return fn(&v)
	})
	if err != nil {
		return fmt.Errorf("scan verdicts: %w", err)
	}
	return nil
}
