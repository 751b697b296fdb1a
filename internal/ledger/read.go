package ledger

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger/packing"
	"github.com/verifierd/verifierd/internal/postgres"
)

// Table is a source of stored rows.
type Table struct{ query string }

// The tables. Only verdicts have a MAC.
var (
	Verdicts = Table{"SELECT true AS is_verdict, id, consumer AS owner, mac, packed, answer, inputs, bundle FROM verdicts"}
	Deposits = Table{"SELECT false AS is_verdict, id, depositor AS owner, NULL::bytea AS mac, packed, NULL::bytea AS answer, NULL::bytea AS inputs, bundle FROM deposits"}

	verdictsAndDeposits = Table{Verdicts.query + " UNION ALL " + Deposits.query}
)

// A storedRow is a verdict or a deposit as it was read. Nothing in it has been checked.
type storedRow struct {
	isVerdict bool
	id        uuid.UUID
	owner     string
	mac       []byte

	packed []byte
	value  *packing.Value // nil if packed is, or if its header is damaged
	damage error
	parts  *packing.Parts

	// The rows of older releases have these in place of packed.
	answer, inputs, bundle []byte
}

const selectRows = `
	SELECT is_verdict, id, owner, mac, packed, answer, inputs, bundle, matches FROM (
		SELECT *, count(*) OVER () AS matches,
			sum(coalesce(octet_length(packed), coalesce(octet_length(answer) + octet_length(inputs), 0) + octet_length(bundle)))
				OVER (ORDER BY id DESC GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
		FROM (%s) AS stored WHERE id = ANY ($1::uuid[]) AND $2::text IN ('', owner)
	) AS wanted WHERE coalesce(bytes_before, 0) < $3::bigint ORDER BY id DESC`

// read returns the rows with these ids, newest first. Every verdict is read through it. Unless
// owner is empty, it returns only that owner's rows. It stops once the rows add up to maxBytes,
// which must be positive, and reports whether it left any unread.
func (t Table) read(ctx context.Context, db postgres.Querier, ids []uuid.UUID, owner string, maxBytes int) (rows []*storedRow, more bool, err error) {
	var matches int
	found, _ := db.Query(ctx, fmt.Sprintf(selectRows, t.query), postgres.UUIDs(ids), owner, maxBytes)
	rows, err = pgx.CollectRows(found, func(found pgx.CollectableRow) (*storedRow, error) {
		r := new(storedRow)
		return r, found.Scan(&r.isVerdict, (*[16]byte)(&r.id), &r.owner, &r.mac, &r.packed, &r.answer, &r.inputs, &r.bundle, &matches)
	})
	if err != nil {
		return nil, false, err
	}
	rows, err = prepare(ctx, db, rows, maxBytes)
	return rows, len(rows) < matches, err
}

// readOne returns the row with this id, or nil.
func (t Table) readOne(ctx context.Context, db postgres.Querier, id uuid.UUID) (*storedRow, error) {
	rows, _, err := t.read(ctx, db, []uuid.UUID{id}, "", 1)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return rows[0], nil
}

// prepare returns the first rows, up to the one with which their JSON reaches maxBytes, ready to
// be unpacked. It does not separate rows with the same id, which the audit must see.
func prepare(ctx context.Context, db postgres.Querier, rows []*storedRow, maxBytes int) ([]*storedRow, error) {
	count := 0
	for ; count < len(rows) && (maxBytes > 0 || rows[count].id == rows[count-1].id); count++ {
		r := rows[count]
		if r.packed != nil {
			r.value, r.damage = packing.Open(r.packed)
		}
		maxBytes -= r.size()
	}
	return rows[:count], loadParts(ctx, db, rows[:count])
}

// size returns how many bytes of JSON the row holds, without unpacking it.
func (r *storedRow) size() int {
	switch {
	case r.value != nil:
		return r.value.Size()
	case r.isVerdict:
		return len(r.answer) + len(r.inputs) + packing.Unversioned(r.bundle).Size()
	}
	return len(r.bundle)
}

// unpack returns the row's JSON, or an errkind.Damaged error. For a deposit, Consumer is the
// depositor, and only Bundle has any JSON. Rows that were read together must not be unpacked
// concurrently.
func (r *storedRow) unpack() (*Verdict, error) {
	texts, err := r.texts()
	if err != nil {
		kind := "deposit"
		if r.isVerdict {
			kind = "verdict"
		}
		return nil, fmt.Errorf("%w: %w", errkind.Damaged.Errorf("%s %s is damaged", kind, r.id), err)
	}
	return &Verdict{
		ID: r.id, Consumer: r.owner, Answer: texts[packing.Answer], Inputs: texts[packing.Inputs], Bundle: texts[packing.Bundle], hasMAC: r.mac != nil,
	}, nil
}

func (r *storedRow) texts() (texts packing.Texts, err error) {
	switch {
	case r.damage != nil:
		return texts, r.damage
	case r.value != nil:
		return r.value.Unpack(r.parts)
	}
	texts = packing.Texts{packing.Bundle: r.bundle, packing.Answer: r.answer, packing.Inputs: r.inputs}
	if r.isVerdict {
		texts[packing.Bundle], err = packing.Unversioned(r.bundle).Unpack()
	}
	return texts, err
}
