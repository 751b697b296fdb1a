package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/receipt"
)

// BundleOf returns the JSON bundle of a verdict or a deposit, or nil if there is no such row.
// A bundle that cannot be unpacked is errkind.Damaged.
func BundleOf(ctx context.Context, db postgres.Querier, id uuid.UUID) (bundle []byte, err error) {
	var packed bool
	err = db.QueryRow(ctx, `SELECT bundle, false FROM deposits WHERE id = $1::uuid
		UNION ALL SELECT bundle, true FROM verdicts WHERE id = $1::uuid LIMIT 1`, postgres.UUID(id)).Scan(&bundle, &packed)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the receipts of %s: %w", id, err)
	}
	if !packed {
		return bundle, nil
	}
	bundle, err = Packed(bundle).JSON()
	if err != nil {
		return nil, errkind.Damaged.Errorf("verdict %s is damaged: %v", id, err)
	}
	return bundle, nil
}

// StoredBundle is the id and the JSON bundle of one deposit.
type StoredBundle struct {
	ID     uuid.UUID
	Bundle []byte
}

// trailBytes is the total size at which DepositsUpFrom stops, because its caller may need only
// the first few deposits.
const trailBytes = 1 << 20

// DepositsUpFrom follows a chain of deposits towards its root. It returns the oldest deposit
// whose leaf is this receipt, then the oldest whose leaf is that deposit's parent, and so on.
// It stops at limit deposits or at about trailBytes.
func DepositsUpFrom(ctx context.Context, db postgres.Querier, leaf receipt.Hash, limit int) ([]StoredBundle, error) {
	rows, _ := db.Query(ctx, `WITH RECURSIVE trail (step, size, parent, id, bundle) AS (
			SELECT 0, 0, $1::bytea, NULL::uuid, NULL::bytea
			UNION ALL
			SELECT step + 1, size + octet_length(above.bundle), above.parent, above.id, above.bundle
			FROM trail, LATERAL (SELECT parent, id, bundle FROM deposits WHERE leaf = trail.parent ORDER BY leaf, id LIMIT 1) AS above
			WHERE step < $2::integer AND size < $3::integer
		) SELECT id, bundle FROM trail WHERE step > 0 ORDER BY step`, leaf[:], limit, trailBytes)
	deposits, err := pgx.CollectRows(rows, pgx.RowToStructByPos[StoredBundle])
	if err != nil {
		return nil, fmt.Errorf("read the deposits that lead to receipt %s: %w", leaf, err)
	}
	return deposits, nil
}

// Has reports whether a verdict or a deposit with this id is stored.
func Has(ctx context.Context, db postgres.Querier, id uuid.UUID) (has bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM verdicts WHERE id = $1::uuid)
		OR EXISTS (SELECT FROM deposits WHERE id = $1::uuid)`, postgres.UUID(id)).Scan(&has)
	if err != nil {
		return false, fmt.Errorf("look for verdict or deposit %s: %w", id, err)
	}
	return has, nil
}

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

// Erase queues the removal of the caller's copies of a receipt's content, with
// their salts. The count of removed copies is set once tx is flushed or committed.
func Erase(tx *postgres.Tx, caller *auth.Principal, id receipt.Hash) (removed *int64) {
	removed = new(int64)
	tx.Queue("DELETE FROM contents WHERE receipt_id = $1::bytea AND "+callersCopies, id[:], caller.Name, auth.Admins.Allows(caller)).
		Exec(func(tag pgconn.CommandTag) error {
			*removed = tag.RowsAffected()
			return nil
		})
	tx.Barrier()
	return removed
}
