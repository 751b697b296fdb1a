package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
)

// StoredAccept is a row that the search index lists as an accept. Nothing in it has been
// checked or parsed.
type StoredAccept struct {
	verdict Verdict
	mac     []byte
}

const selectAccepts = `
	SELECT id, consumer, answer, inputs, bundle, mac FROM (
		SELECT *, sum(octet_length(answer) + octet_length(inputs) + octet_length(bundle))
			OVER (ORDER BY id DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
		FROM verdicts WHERE id = ANY ($1::uuid[])
	) AS wanted WHERE coalesce(bytes_before, 0) < $2::bigint ORDER BY id DESC`

// ReadAccepts returns the verdicts with these ids, newest first, and stops once they add up to
// maxBytes as stored. It returns at least one if any of them exists.
func ReadAccepts(ctx context.Context, db postgres.Querier, ids []uuid.UUID, maxBytes int) ([]StoredAccept, error) {
	rows, _ := db.Query(ctx, selectAccepts, uuidArray(ids), maxBytes)
	accepts, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (accept StoredAccept, err error) {
		v := &accept.verdict
		err = row.Scan((*[16]byte)(&v.ID), &v.Consumer, &v.Answer, &v.Inputs, (*[]byte)(&v.Bundle), &accept.mac)
		return accept, err
	})
	if err != nil {
		return nil, fmt.Errorf("read accepted verdicts: %w", err)
	}
	return accepts, nil
}

// ID returns the verdict's id.
func (a *StoredAccept) ID() uuid.UUID { return a.verdict.ID }

// Size returns about how many bytes of JSON Decode will read.
func (a *StoredAccept) Size() int { return a.verdict.Size() }

// Decode parses the row. It fails unless a replica wrote the row, and accepted these receipts.
func (a *StoredAccept) Decode(macs Authenticator) (*Decoded, error) {
	if !a.verdict.authenticate(macs, a.mac) {
		return nil, errkind.Damaged.Errorf("verdict %s is forged", a.ID())
	}
	return a.verdict.decodeAccept()
}

// decodeAccept is like decodeChecked, but also requires an accept with well-formed receipts.
func (v *Verdict) decodeAccept() (*Decoded, error) {
	decoded, err := v.decodeChecked()
	if err != nil {
		return nil, err
	}
	// The search index, which led here, has no MAC.
	if !decoded.Accepted {
		return nil, errors.New("the search index lists a rejection as an accept")
	}
	return decoded, decoded.Bundle.Err()
}
