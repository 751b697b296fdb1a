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

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

// Deposit is a bundle that was stored as evidence, without spending its leaf.
type Deposit struct {
	ID        uuid.UUID
	Depositor string
	Leaf      receipt.Hash
	Parent    []byte // the id of the parent of the chain's first receipt, or nil if the chain starts at its root
	Bundle    []byte
}

// Content is an output that was retained at the request of its owner, the caller who supplied
// it.
type Content struct {
	ReceiptID receipt.Hash
	Owner     string
	Bytes     []byte
	// Salt is set if the receipt is salted.
	Salt *receipt.Salt
}

// AppendVerdicts queues the insertion of verdicts in tx, each with a MAC under key.
func AppendVerdicts(tx *postgres.Tx, key rowauth.Key, verdicts []*Verdict) {
	count := len(verdicts)
	if count == 0 {
		return
	}
	var (
		ids       = make([]pgtype.UUID, count)
		consumers = make([]string, count)
		answers   = make([][]byte, count)
		inputs    = make([][]byte, count)
		bundles   = make([][]byte, count)
		macs      = make([][]byte, count)
	)
	for i, v := range verdicts {
		ids[i] = postgres.UUID(v.ID)
		consumers[i] = v.Consumer
		answers[i] = v.Answer
		inputs[i] = v.Inputs
		bundles[i] = v.Bundle
		macs[i] = key.MAC(rowauth.Verdict, v.macFields()...)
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

// Retain queues the insertion of content in tx, and may reorder and overwrite the slice. An
// owner has one copy of each output, and retaining it again restarts its retention period.
func Retain(tx *postgres.Tx, contents []Content) {
	if len(contents) == 0 {
		return
	}
	// Insert in key order, so that two transactions cannot deadlock.
	slices.SortFunc(contents, func(a, b Content) int {
		return cmp.Or(bytes.Compare(a.ReceiptID[:], b.ReceiptID[:]), cmp.Compare(a.Owner, b.Owner))
	})
	contents = slices.CompactFunc(contents, func(a, b Content) bool { return a.ReceiptID == b.ReceiptID && a.Owner == b.Owner })
	var (
		ids    = make([][]byte, len(contents))
		owners = make([]string, len(contents))
		bodies = make([][]byte, len(contents))
		salts  = make([][]byte, len(contents))
	)
	for i := range contents {
		ids[i] = contents[i].ReceiptID[:]
		owners[i] = contents[i].Owner
		bodies[i] = contents[i].Bytes
		if salt := contents[i].Salt; salt != nil {
			salts[i] = salt[:]
		}
	}
	// kept_at takes the later of the two clocks, so that one that is behind cannot get content
	// dropped early.
	tx.Queue(`INSERT INTO contents (receipt_id, owner, content, salt, kept_at)
		SELECT unnest($1::bytea[]), unnest($2::text[]), unnest($3::bytea[]), unnest($4::bytea[]), greatest(now(), $5::timestamptz)
		ON CONFLICT (receipt_id, owner) DO UPDATE SET kept_at = greatest(contents.kept_at, excluded.kept_at)`,
		ids, owners, bodies, salts, time.Now())
}

// getTimeout bounds the wait for a database that does not answer.
const getTimeout = 10 * time.Second

// Get is Read followed by CheckReceipts.
func Get(ctx context.Context, db postgres.Querier, macs Authenticator, caller *auth.Principal, id uuid.UUID) (*Verdict, error) {
	v, err := Read(ctx, db, macs, caller, id)
	if err != nil {
		return nil, err
	}
	if err := v.CheckReceipts(); err != nil {
		return nil, err
	}
	return v, nil
}

// Read reads one verdict without parsing it. The caller must call CheckReceipts before it uses
// the receipts. Read returns the same errkind.NotFound error if the verdict does not exist, if
// its MAC is invalid, or if the caller is a consumer and the verdict is another's, so that a
// consumer cannot probe for other consumers' verdicts.
func Read(ctx context.Context, db postgres.Querier, macs Authenticator, caller *auth.Principal, id uuid.UUID) (*Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	v := &Verdict{ID: id}
	var mac []byte
	err := db.QueryRow(ctx, "SELECT consumer, answer, inputs, bundle, mac FROM verdicts WHERE id = $1", postgres.UUID(id)).
		Scan(&v.Consumer, &v.Answer, &v.Inputs, (*[]byte)(&v.Bundle), &mac)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("read verdict %s: %w", id, err)
	}
	found := err == nil && v.authenticate(macs, mac)
	if !found || !auth.Responders.Allows(caller) && caller.Name != v.Consumer {
		return nil, errkind.NotFound.Errorf("there is no verdict %s", id)
	}
	return v, nil
}
