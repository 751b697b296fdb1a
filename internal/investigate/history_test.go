package investigate_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestHistoryIsCheckedAsItIsRead(t *testing.T) {
	c := openCasebook(t)
	old := attest.Statement{Version: receipt.V2}
	root := c.sign(c.acme, nil, old)
	chain := c.sign(c.initech, c.sign(c.globex, root, old), old)
	first, second := c.accept(root), c.accept(chain)
	c.wantHistory(chain.Leaf(), "", "holds", "holds", "holds", "valid")
	c.wantHistory(chain.Leaf(), "?limit=3", "holds", "holds", "holds", "valid")
	c.wantHistory(chain.Leaf(), "?limit=1", "holds", "incomplete")

	history := c.history(chain.Leaf(), "")
	c.equal(history.Bundle().AppendJSON(nil), chain.Bundle().AppendJSON(nil))
	c.equal([]time.Time{*history.Items[0].FirstSeenAt, *history.Items[2].FirstSeenAt}, []time.Time{second.DecidedAt, first.DecidedAt})
	stored := servertest.Decode[api.StoredReceipt](c.consumer.Do("GET", c.path(chain.Leaf(), ""), nil), http.StatusOK)
	c.equal(*stored.ParentReceiptID, history.Items[1].ReceiptID)

	// A rotation and the passing of time spoil nothing, on any replica.
	c.Admin.Do("POST", "/admin/keys/"+c.acme.KeyID().String()+"/retire", nil).Want(http.StatusOK)
	later := c.Another(func(config *server.Config) { config.Now = func() time.Time { return time.Now().AddDate(1, 0, 0) } })
	c.consumer = c.consumer.At(later.URL)
	c.wantHistory(chain.Leaf(), "", "holds", "holds", "holds", "valid")

	c.revoke(c.globex.KeyID())
	c.Admin.Do("PATCH", "/admin/deployers/acme", api.PatchDeployer{Suspended: new(true)}).Want(http.StatusOK)
	c.wantHistory(chain.Leaf(), "", "holds", "key_revoked, intact", "deployer_suspended, intact", "complete")
}

func TestHistoryJoinsSeparateDeposits(t *testing.T) {
	c := openCasebook(t)
	links := c.delegate(c.acme, c.globex, c.globex, c.initech).Bundle().Chain
	c.deposit(links[3])
	c.deposit(links[2])
	c.wantHistory(links[3], "", "holds", "holds", "missing", "incomplete")
	c.equal(c.history(links[3], "").Items[2].ReceiptID, links[1].ID)
	c.deposit(links[0])
	c.deposit(links[1])
	c.wantHistory(links[3], "", "holds", "holds", "holds", "holds", "valid")
}

func TestHistoryChecksWhatADepositCouldNot(t *testing.T) {
	c := openCasebook(t)
	_, forge := c.thief("acme")
	parent := c.delegate(c.acme, c.acme)
	c.accept(parent)
	for reason, edit := range map[string]func(*receipt.Payload){
		"depth_mismatch":      func(p *receipt.Payload) { p.AncestryDepth = 7 },
		"parent_mismatch":     func(p *receipt.Payload) { p.ParentID = new("another") },
		"commitment_mismatch": func(p *receipt.Payload) { p.ChainProof.MerkleRoot = receipt.CommitTo(receipt.Hash{1}) },
		"lifecycle_invalid":   func(p *receipt.Payload) { p.CreatedAt = p.CreatedAt.Add(-time.Hour) },
	} {
		payload := c.sign(c.acme, parent, attest.Statement{Design: receipt.Merkle}).Leaf().Payload
		edit(&payload)
		forged := forge(payload)
		c.deposit(forged)
		c.wantHistory(forged, "", reason, "holds", "holds", "complete")
	}
	unapproved := c.sign(c.globex, parent, attest.Statement{Design: receipt.LinkedList}).Leaf()
	c.deposit(unapproved)
	c.wantHistory(unapproved, "?limit=1", "cosignature_required", "incomplete")
	c.equal(c.descendants(parent.Leaf(), 10), c.leaves())
}

func TestAnUnapprovedEdgeAboveALongDeposit(t *testing.T) {
	c := openCasebook(t)
	for _, parentFirst := range []bool{true, false} {
		parent := c.delegate(c.acme, c.acme)
		unapproved := c.sign(c.globex, parent, attest.Statement{Design: receipt.LinkedList})
		middle := c.sign(c.globex, unapproved)
		leaf := c.sign(c.initech, middle)
		below := c.sign(c.initech, leaf)
		if parentFirst {
			c.accept(parent)
		}
		c.deposit(leaf.Bundle().Chain[2:]...)
		c.deposit(below.Leaf())
		if !parentFirst {
			c.wantHistory(leaf.Leaf(), "", "holds", "holds", "holds", "missing", "incomplete")
			c.accept(parent)
		}
		c.wantHistory(below.Leaf(), "", "holds", "holds", "holds", "cosignature_required", "holds", "holds", "complete")
		c.wantHistory(leaf.Leaf(), "?limit=3", "holds", "holds", "cosignature_required", "incomplete")
		c.equal(c.descendants(parent.Bundle().Chain[0], 1), c.leaves(parent))
		c.equal(c.descendants(parent.Leaf(), 1), c.leaves())
		c.equal(c.descendants(unapproved.Leaf(), 1), c.leaves(below, leaf, middle))
	}
}

type queryCounter struct{ atomic.Int64 }

func (q *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	q.Add(1)
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestHistoryTakesNoQueryForEachDeposit(t *testing.T) {
	c := openCasebook(t, func(config *server.Config) { config.DatabaseURL += "&default_query_exec_mode=exec" })
	links := c.delegate(slices.Repeat([]*attest.Signer{c.acme}, 40)...).Bundle().Chain
	for _, r := range links {
		c.deposit(r)
		c.storeRejections(64, "", nil) // a page of the index
	}
	indexer := search.Indexer{Pool: c.API.Reads, Log: c.Config.Log, Sizes: search.Sizes{SegmentBytes: 64 << 20}}
	for queued := true; queued; {
		_, err := indexer.Flush(t.Context())
		c.check(err)
		c.check(c.API.Reads.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM search_queue)").Scan(&queued))
	}

	investigator, config, queries := *c.API.Investigator, c.API.Reads.Config(), new(queryCounter)
	config.ConnConfig.Tracer = queries
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	c.check(err)
	defer pool.Close()
	investigator.Pool = pool
	history, err := investigator.History(t.Context(), nil, links.Leaf().ID, 100)
	if err != nil || !history.Valid || history.Depth != len(links) || queries.Load() > 10 {
		t.Fatalf("%d queries gave %d receipts, valid %v: %v", queries.Load(), history.Depth, history.Valid, err)
	}
}

func TestHistoryShowsTheEnvelopesThatHold(t *testing.T) {
	c := openCasebook(t)
	stolenKey, forgeParent := c.thief("acme")
	_, forgeChild := c.thief("globex")
	chain := c.delegate(c.acme, c.globex)
	links := chain.Bundle().Chain
	flood := func() {
		for range 10 {
			c.deposit(forgeParent(links[0].Payload))
			c.deposit(forgeChild(links[1].Payload))
		}
	}
	flood()
	c.wantHistory(links[1], "", "cosignature_invalid", "holds", "complete")
	c.accept(chain)
	flood()
	c.wantHistory(links[1], "", "holds", "holds", "valid")
	c.equal(c.descendants(links[0], 10), c.leaves(chain))

	c.revoke(stolenKey)
	stored := servertest.Decode[api.StoredReceipt](c.responder.Do("GET", c.path(links[0], ""), nil), http.StatusOK)
	c.equal(stored.Receipt.KeyID, c.acme.KeyID())
	c.revoke(c.acme.KeyID())
	c.wantHistory(links[1], "", "holds", "key_revoked, intact", "complete")
}

func TestHistoryRestsOnBranches(t *testing.T) {
	c := openCasebook(t)
	source, unrelated := c.delegate(c.initech), c.delegate(c.acme)
	branch := c.sign(c.globex, nil, attest.Statement{Joins: []*attest.Chain{source}})
	root := c.delegate(c.acme)
	joined := c.sign(c.acme, root, attest.Statement{Joins: []*attest.Chain{branch}, Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleComposite}})
	c.deposit(root.Leaf())
	c.deposit(joined.Leaf())
	c.wantHistory(joined.Leaf(), "", "lifecycle_invalid", "holds", "complete")

	c.accept(c.sign(c.acme, joined, attest.Statement{Joins: []*attest.Chain{unrelated}}))
	c.wantHistory(joined.Leaf(), "", "holds", "holds", "valid")
	history := c.history(joined.Leaf(), "")
	c.equal(string(history.Bundle().AppendJSON(nil)), string(joined.Bundle().AppendJSON(nil)))

	c.revoke(c.initech.KeyID())
	c.wantHistory(joined.Leaf(), "", "key_revoked, intact", "holds", "complete")
}

func TestReceiptRoutesRefuse(t *testing.T) {
	c := openCasebook(t)
	held, rejected := c.delegate(c.acme), c.delegate(c.acme)
	c.accept(held)
	c.equal(c.consumer.Verify(rejected, "other").Reason, api.OutputMismatch)
	compare := "/compare/" + held.Leaf().ID.String()
	for _, rest := range []string{"", "/history", "/descendants", "/replay", compare} {
		c.Admin.Do("GET", c.path(rejected.Leaf(), rest), nil).Want(http.StatusNotFound)
		c.Admin.Do("GET", "/receipts/abc"+rest, nil).Want(http.StatusBadRequest)
	}
	c.Admin.Do("DELETE", c.path(rejected.Leaf(), "/content"), nil).Want(http.StatusNotFound)
	c.Admin.Do("GET", c.path(held.Leaf(), "/compare/"+rejected.Leaf().ID.String()), nil).Want(http.StatusNotFound)
	c.consumer.Do("POST", c.path(held.Leaf(), compare), api.Compare{}).Want(http.StatusForbidden)
	c.consumer.Do("GET", c.path(held.Leaf(), "/descendants"), nil).Want(http.StatusForbidden)
	c.consumer.Do("GET", c.path(held.Leaf(), compare), nil).Want(http.StatusForbidden)
	c.responder.Do("GET", c.path(held.Leaf(), "/replay"), nil).Want(http.StatusForbidden)
	c.responder.Do("DELETE", c.path(held.Leaf(), "/content"), nil).Want(http.StatusForbidden)
	for rest, named := range map[string]string{"/history?limit=4097": "limit", "/history?depth=1": "depth", "/descendants?cursor=abc": "cursor"} {
		problem := servertest.Decode[api.Problem](c.Admin.Do("GET", c.path(held.Leaf(), rest), nil), http.StatusBadRequest)
		c.equal(strings.Contains(problem.Detail, named), true)
	}
	_, err := c.API.Investigator.Replay(t.Context(), &auth.Principal{Name: "billing", Role: api.RoleResponder}, held.Leaf().ID)
	c.equal(err.(*errkind.Error).Kind, errkind.Forbidden) //nolint:errorlint // it must be one
}
