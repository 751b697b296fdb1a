package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/receipt"
)

// StoredBundle is the bundle of one deposit or accepted verdict, not yet parsed.
type StoredBundle struct {
	ID uuid.UUID

	// Exactly one of these is set.
	deposit []byte
	verdict *Verdict
}

// BundleOf returns the bundle of a verdict or a deposit. It returns nil if there is no such
// row, or if the row is a verdict whose MAC is invalid.
func BundleOf(ctx context.Context, db postgres.Querier, macs Authenticator, id uuid.UUID) (*StoredBundle, error) {
	var (
		isVerdict   bool
		bundle, mac []byte
	)
	v := &Verdict{ID: id}
	err := db.QueryRow(ctx, `SELECT true, consumer, answer, inputs, bundle, mac FROM verdicts WHERE id = $1::uuid
		UNION ALL SELECT false, depositor, NULL, NULL, bundle, NULL FROM deposits WHERE id = $1::uuid LIMIT 1`, postgres.UUID(id)).
		Scan(&isVerdict, &v.Consumer, &v.Answer, &v.Inputs, &bundle, &mac)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the receipts of %s: %w", id, err)
	case !isVerdict:
		return &StoredBundle{ID: id, deposit: bundle}, nil
	case !v.authenticate(macs, mac):
		return nil, nil
	}
	v.Bundle = bundle
	return &StoredBundle{ID: id, verdict: v}, nil
}

// Size returns about how many bytes of JSON Parse will read.
func (s *StoredBundle) Size() int {
	if s.verdict != nil {
		return s.verdict.Size()
	}
	return len(s.deposit)
}

// Parse returns the receipts. It returns errkind.Damaged if one is malformed, or if the row is a
// verdict that did not accept these receipts.
func (s *StoredBundle) Parse() (*receipt.Bundle, error) {
	bundle, err := s.parse()
	if err != nil {
		return nil, errkind.Damaged.Errorf("the receipts of %s are damaged: %v", s.ID, err)
	}
	return bundle, nil
}

func (s *StoredBundle) parse() (*receipt.Bundle, error) {
	if s.verdict == nil {
		return receipt.ParseBundle(s.deposit)
	}
	decoded, err := s.verdict.decodeAccept()
	if err != nil {
		return nil, err
	}
	return new(decoded.Bundle), nil
}

// EachAcceptedLeaf calls use with the leaf of every accept that is dated from one time until
// another. It passes over verdicts whose MAC is invalid, and fails on one that is damaged.
func EachAcceptedLeaf(ctx context.Context, db postgres.Querier, macs Authenticator, from, until time.Time, use func(leaf *receipt.Receipt)) error {
	var (
		v   Verdict
		mac []byte
	)
	rows, _ := db.Query(ctx, "SELECT id, consumer, answer, inputs, bundle, mac FROM verdicts WHERE id >= $1::uuid AND id < $2::uuid",
		postgres.UUID(FirstID(from)), postgres.UUID(FirstID(until)))
	_, err := pgx.ForEachRow(rows, []any{(*[16]byte)(&v.ID), &v.Consumer, &v.Answer, &v.Inputs, (*[]byte)(&v.Bundle), &mac}, func() error {
		if !v.authenticate(macs, mac) {
			return nil
		}
		decoded, err := v.decodeChecked()
		if err == nil && decoded.Accepted {
			use(decoded.Bundle.Chain.Leaf())
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("read the verdicts from %s on: %w", from.UTC().Format(time.RFC3339), err)
	}
	return nil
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
	deposits, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (deposit StoredBundle, err error) {
		err = row.Scan((*[16]byte)(&deposit.ID), &deposit.deposit)
		return deposit, err
	})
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
