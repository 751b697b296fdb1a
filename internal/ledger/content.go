package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/receipt"
)

// callersCopies is the SQL condition for the retained content that a caller may see: a
// consumer's own copies, or every copy for an admin.
const callersCopies = "(owner = $2::text OR $3::boolean)"

// ContentSizes returns the size in bytes of the retained content of each receipt. It leaves
// out receipts that have no content which the caller may see.
func ContentSizes(ctx context.Context, db postgres.Querier, caller *auth.Principal, ids []receipt.Hash) (map[receipt.Hash]int, error) {
	var (
		id   []byte
		size int
	)
	sizes := map[receipt.Hash]int{}
	_, err := pgx.ForEachRow(queryCopies(ctx, db, caller, ids, "octet_length(content)"), []any{&id, &size}, func() error {
		sizes[receipt.Hash(id)] = size
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the sizes of retained content: %w", err)
	}
	return sizes, nil
}

// RetainedContents returns the retained content of each receipt, with its salt if it has one.
// It leaves out receipts that have no content which the caller may see. The caller must check
// the content against its receipt.
func RetainedContents(ctx context.Context, db postgres.Querier, caller *auth.Principal, ids []receipt.Hash) (map[receipt.Hash]Content, error) {
	var (
		id, body, salt []byte
		owner          string
	)
	contents := map[receipt.Hash]Content{}
	_, err := pgx.ForEachRow(queryCopies(ctx, db, caller, ids, "owner, content, salt"), []any{&id, &owner, &body, &salt}, func() error {
		content := Content{ReceiptID: receipt.Hash(id), Owner: owner, Bytes: body}
		if len(salt) == len(receipt.Salt{}) {
			content.Salt = new(receipt.Salt(salt))
		}
		contents[content.ReceiptID] = content
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read retained content: %w", err)
	}
	return contents, nil
}

// queryCopies selects the receipt id and the given columns from one copy of each receipt's
// content. Any copy will do, because the receipt signs the content's digest.
func queryCopies(ctx context.Context, db postgres.Querier, caller *auth.Principal, ids []receipt.Hash, columns string) pgx.Rows {
	keys := make([][]byte, len(ids))
	for i := range ids {
		keys[i] = ids[i][:]
	}
	// An error comes back when the rows are read.
	rows, _ := db.Query(ctx, `SELECT id, copy.* FROM unnest($1::bytea[]) AS id,
		LATERAL (SELECT `+columns+` FROM contents WHERE receipt_id = id AND `+callersCopies+` LIMIT 1) AS copy`,
		keys, caller.Name, auth.Admins.Allows(caller))
	return rows
}

// Erased says what an erasure removed.
type Erased struct {
	Copies int64
	// LatestKeptAt is when the newest of the copies was retained. It is nil if there were none.
	LatestKeptAt *time.Time
}

// Erase queues the removal of the caller's copies of a receipt's content, with
// their salts. The result is set once tx is flushed or committed.
func Erase(tx *postgres.Tx, caller *auth.Principal, id receipt.Hash) *Erased {
	erased := new(Erased)
	tx.Queue(`WITH erased AS (DELETE FROM contents WHERE receipt_id = $1::bytea AND `+callersCopies+` RETURNING kept_at)
		SELECT count(*), max(kept_at) FROM erased`, id[:], caller.Name, auth.Admins.Allows(caller)).
		QueryRow(func(row pgx.Row) error { return row.Scan(&erased.Copies, &erased.LatestKeptAt) })
	tx.Barrier()
	return erased
}
