package backup

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
)

// advanceSequences moves each sequence past the values that are in use, and never back. Logical
// replication copies rows, but not the state of sequences.
func advanceSequences(ctx context.Context, db postgres.Querier) error {
	type use struct{ Sequence, Table, Column string }
	rows, _ := db.Query(ctx, `SELECT sequence, attrelid::regclass::text, quote_ident(attname)
		FROM unnest($1::text[]) AS name JOIN pg_attribute ON attrelid = to_regclass(name) AND NOT attisdropped,
			pg_get_serial_sequence(attrelid::regclass::text, attname) AS sequence
		WHERE sequence IS NOT NULL`, ownObjects["TABLE"])
	uses, err := pgx.CollectRows(rows, pgx.RowToStructByPos[use])
	if err != nil {
		return fmt.Errorf("listing the sequences: %w", err)
	}
	// The log's queue is usually empty. The positions that it has used are in the batches.
	uses = append(uses, use{"log_queue_position_seq", "log_batches", "max_position"})
	for _, u := range uses {
		_, err := db.Exec(ctx, fmt.Sprintf(`SELECT setval($1::text::regclass, used) FROM (SELECT max(%s) AS used FROM %s) AS column_max
			WHERE used > (SELECT last_value - (NOT is_called)::int FROM %s)`, u.Column, u.Table, u.Sequence), u.Sequence)
		if err != nil {
			return fmt.Errorf("advancing the sequence %s: %w", u.Sequence, err)
		}
	}
	return nil
}
