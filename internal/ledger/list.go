package ledger

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/internal/postgres"
)

// Table names the table and columns of a kind of row that can be listed. mac selects the MAC
// and the digest of the inputs, which it covers.
type Table struct{ name, owner, body, mac string }

// The tables. Only verdicts have a MAC.
var (
	Verdicts = Table{name: "verdicts", owner: "consumer", body: "answer", mac: "mac, sha256(inputs)"}
	Deposits = Table{name: "deposits", owner: "depositor", body: "bundle", mac: "NULL::bytea, NULL::bytea"}
)

// A Row is what a listing shows of a verdict or a deposit.
type Row struct {
	ID uuid.UUID
	// Owner is the consumer or the depositor.
	Owner string
	// Body is a verdict's answer or a deposit's bundle. It is nil if the listing's byte limit left it unread.
	Body []byte
	// Forged is true if the row's MAC is invalid. Such a row must not be shown.
	Forged bool
}

const selectRows = `
	SELECT id, %[2]s, CASE WHEN sum(octet_length(%[3]s)) OVER (ORDER BY id DESC) - octet_length(%[3]s) < $3::bigint THEN %[3]s END, %[4]s
	FROM %[1]s WHERE id = ANY ($1::uuid[]) AND $2::text IN ('', %[2]s) ORDER BY id DESC`

// List returns the rows with these ids, newest first. Unless owner is empty, it returns only
// that owner's rows. Once the bodies add up to maxBytes, it leaves the remaining ones unread.
func (t Table) List(ctx context.Context, db postgres.Querier, macs Authenticator, ids []uuid.UUID, owner string, maxBytes int) ([]Row, error) {
	rows, _ := db.Query(ctx, fmt.Sprintf(selectRows, t.name, t.owner, t.body, t.mac), uuidArray(ids), owner, maxBytes)
	listed, err := pgx.CollectRows(rows, func(stored pgx.CollectableRow) (Row, error) {
		var row Row
		var mac, inputsSHA256 []byte
		if err := stored.Scan((*[16]byte)(&row.ID), &row.Owner, &row.Body, &mac, &inputsSHA256); err != nil {
			return row, err
		}
		row.Forged = row.Body != nil && !isAuthentic(macs, mac, macFields(row.ID, row.Owner, row.Body, inputsSHA256))
		return row, nil
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", t.name, err)
	}
	return listed, nil
}

func uuidArray(ids []uuid.UUID) []pgtype.UUID {
	array := make([]pgtype.UUID, len(ids))
	for i, id := range ids {
		array[i] = postgres.UUID(id)
	}
	return array
}
