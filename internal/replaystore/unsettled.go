package replaystore

import (
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
)

// MarkUnsettled queues the statement that marks accepts which may have lost the nonces and edges of
// their receipts, so that no request builds on them. A mark is a claim whose key is the verdict's id.
// It lasts until the given time, by which every receipt that lost its state must have expired.
func MarkUnsettled(tx *postgres.Tx, accepts []uuid.UUID, until time.Time) {
	if len(accepts) == 0 {
		return
	}
	tx.Queue(`INSERT INTO replay_claims (key, expires_at, value) SELECT unnest($1::uuid[]), $2::timestamptz, 'unsettled'
		ON CONFLICT (key) DO UPDATE SET expires_at = greatest(replay_claims.expires_at, excluded.expires_at)`, postgres.UUIDs(accepts), until)
}

// DeleteUnsettled queues a query that deletes from the map those of the accepts that MarkUnsettled
// has marked. Call it after Reserve, so that a transaction which sees a lowered prune floor also
// sees the marks.
func DeleteUnsettled(tx *postgres.Tx, accepts []uuid.UUID, from map[uuid.UUID]bool) {
	if len(accepts) == 0 {
		return
	}
	tx.Queue("SELECT key FROM replay_claims WHERE key = ANY($1::uuid[])", postgres.UUIDs(accepts)).Query(func(rows pgx.Rows) error {
		var id uuid.UUID
		_, err := pgx.ForEachRow(rows, []any{(*[16]byte)(&id)}, func() error {
			delete(from, id)
			return nil
		})
		return err
	})
}
