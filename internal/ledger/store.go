package ledger

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

// Deposit is evidence that was handed in without being consumed.
type Deposit struct {
	ID        uuid.UUID
	Depositor string
	Leaf      receipt.Hash
	Parent    []byte // the id above its first receipt, or nil
	Bundle    []byte
}

// Content is an output that its supplier asked to have kept.
type Content struct {
	ReceiptID receipt.Hash
	Owner     string
	Bytes     []byte
	// Salt is set if the receipt is salted.
	Salt *receipt.Salt
}

// AppendVerdicts queues the insertion of verdicts.
func AppendVerdicts(tx *postgres.Tx, key rowauth.Key, verdicts []*Verdict) {
	count := len(verdicts)
	if count == 0 {
		return
	}
	ids, consumers := make([]pgtype.UUID, count), make([]string, count)
	answers, inputs, bundles := make([][]byte, count), make([][]byte, count), make([][]byte, count)
	macs := make([][]byte, count)
	for i, v := range verdicts {
		macs[i] = key.MAC(rowauth.Verdict, macFields(v.ID, v.Consumer, v.Answer)...)
		ids[i], consumers[i] = postgres.UUID(v.ID), v.Consumer
		answers[i], inputs[i], bundles[i] = v.Answer, v.Inputs, v.Bundle
	}
	// In the select list, unlike in FROM, unnest does not copy its rows to a buffer first.
	tx.Queue(`INSERT INTO verdicts (id, consumer, answer, inputs, bundle, mac)
		SELECT unnest($1::uuid[]), unnest($2::text[]), unnest($3::bytea[]), unnest($4::bytea[]), unnest($5::bytea[]), unnest($6::bytea[])`,
		ids, consumers, answers, inputs, bundles, macs)
}

// AppendDeposit queues the insertion of a deposit.
func AppendDeposit(tx *postgres.Tx, d *Deposit) {
	tx.Queue("INSERT INTO deposits (id, depositor, leaf, parent, bundle) VALUES ($1, $2, $3, $4, $5)",
		postgres.UUID(d.ID), d.Depositor, d.Leaf[:], d.Parent, d.Bundle)
}

// Retain queues the insertion of content. Of each output, an owner has one copy.
func Retain(tx *postgres.Tx, contents []Content) {
	if len(contents) == 0 {
		return
	}
	// In key order, so that two transactions cannot deadlock.
	slices.SortFunc(contents, func(a, b Content) int {
		return cmp.Or(bytes.Compare(a.ReceiptID[:], b.ReceiptID[:]), cmp.Compare(a.Owner, b.Owner))
	})
	contents = slices.CompactFunc(contents, func(a, b Content) bool { return a.ReceiptID == b.ReceiptID && a.Owner == b.Owner })
	ids, owners, bodies := make([][]byte, len(contents)), make([]string, len(contents)), make([][]byte, len(contents))
	salts := make([][]byte, len(contents))
	for i := range contents {
		ids[i], owners[i], bodies[i] = contents[i].ReceiptID[:], contents[i].Owner, contents[i].Bytes
		if salt := contents[i].Salt; salt != nil {
			salts[i] = salt[:]
		}
	}
	tx.Queue(`INSERT INTO contents (receipt_id, owner, content, salt)
		SELECT unnest($1::bytea[]), unnest($2::text[]), unnest($3::bytea[]), unnest($4::bytea[])
		ON CONFLICT (receipt_id, owner) DO UPDATE SET kept_at = greatest(contents.kept_at, now())`, ids, owners, bodies, salts)
}

// getTimeout bounds the wait for a database that does not answer.
const getTimeout = 10 * time.Second

// Get reads the verdict that a caller may see. A consumer sees only its own,
// and cannot tell another's from none. A forged row counts as none.
func Get(ctx context.Context, db postgres.Querier, macs Authenticator, caller *auth.Principal, id uuid.UUID) (*Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	v := &Verdict{ID: id}
	var mac []byte
	err := db.QueryRow(ctx, "SELECT consumer, answer, inputs, bundle, mac FROM verdicts WHERE id = $1", postgres.UUID(id)).
		Scan(&v.Consumer, &v.Answer, &v.Inputs, (*[]byte)(&v.Bundle), &mac)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("reading verdict %s: %w", id, err)
	}
	found := err == nil && IsAuthentic(macs, mac, id, v.Consumer, v.Answer)
	if !found || caller.Role == api.RoleConsumer && caller.Name != v.Consumer {
		return nil, errkind.NotFound.Errorf("there is no verdict %s", id)
	}
	return v, nil
}
