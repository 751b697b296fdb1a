package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

const (
	deployers = 200
	// interval spreads a million verdicts over most of a week.
	interval  = 500 * time.Millisecond
	groupSize = 50
)

// signers are the same in every run, so that a data directory can be used again.
// Deployer 0 is the root of the even verdicts, and deployer 1 of the odd ones.
// Deployer 2 is in one of ten, and the others are drawn evenly.
var signers = workload.Generate(deployers, func(i int) *attest.Signer {
	seed := digest("key", i)
	return must.Get(attest.NewSigner(name("deployer", i), ed25519.NewKeyFromSeed(seed[:])))
})

func name(kind string, i int) string         { return fmt.Sprint(kind, "-", i) }
func digest(kind string, i int) receipt.Hash { return receipt.Sum([]byte(name(kind, i))) }

// chainOf returns five receipts that have the size of real ones, but random signatures.
func chainOf(i int, at time.Time) (chain receipt.Chain) {
	draw := mathrand.New(mathrand.NewPCG(uint64(i), 0))
	var ancestry receipt.Ancestry
	for depth := range 5 {
		who := 3 + draw.IntN(deployers-3)
		if depth == 0 {
			who = i % 2
		} else if depth == 1 && i/2%10 == 0 {
			who = 2
		}
		var signatures [3]receipt.Signature
		for s := range signatures {
			_, _ = rand.Read(signatures[s][:])
		}
		p := receipt.Payload{
			SchemaVersion: receipt.V2JCS, Deployer: name("deployer", who), SystemID: name("system", who), InstanceID: rand.Text(),
			CreatedAt: at, ExpiresAt: at.Add(time.Hour), AncestryDepth: depth, ChainProof: ancestry.Proof(receipt.SignedDAG, receipt.V2JCS),
			OutputHash: digest("output", 5*i+depth), Nonce: receipt.Nonce(signatures[0][:]), BindingScope: receipt.PerTurn,
			Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleNew},
			Context:   receipt.Context{RequestID: name("request", i), TraceID: name("trace", i/4), TenantID: name("tenant", i%50), ActorID: name("actor", i%10_000)},
		}
		if parent := chain.Leaf(); parent != nil {
			p.ParentID = &parent.InstanceID
			p.ChainProof.CoSigners = []string{parent.Deployer, p.Deployer}
			p.ChainProof.Signatures = signatures[1:]
		}
		if depth == 2 {
			p.Event = &receipt.Event{
				Type: receipt.EventToolCall, CallID: "1", Tool: receipt.Tool{Name: name("tool", i%4), Version: "1"}, Arguments: []byte("{}"),
				Policy: receipt.Policy{ID: "p", Version: "1", Decision: receipt.Allow}, References: []receipt.Reference{{SHA256: digest("document", i%1000)}},
			}
		}
		chain = append(chain, must.Get(receipt.NewDraft(&p)).Seal(signers[who].KeyID(), signatures[0]))
		ancestry.Add(chain.Leaf().ID)
	}
	return chain
}

// verdictOf returns the row and the search document of verdict i. One verdict in 21 is a
// rejection.
func verdictOf(i int, at time.Time) (*ledger.Verdict, search.Document) {
	bundle := &receipt.Bundle{Chain: chainOf(i, at)}
	result := &verify.Result{Valid: true, Consents: slices.Repeat([]api.Consent{api.ConsentCosigned}, len(bundle.Chain))}
	if i%10 == 0 {
		result.PolicyFailures = []api.PolicyFailure{{Mode: api.PolicyMonitor, Policy: failedPolicy, Rule: "max_depth"}}
	}
	if i%21 == 20 {
		result = &verify.Result{Reason: api.Reasons()[i/21%len(api.Reasons())], Detail: "made up for a benchmark"}
	}
	report := result.Report(bundle)
	verdict := api.Verdict{
		Accepted: report.Valid, Reason: report.Reason, Position: report.Position, Detail: report.Detail, Chain: report.Chain, Consumer: name("consumer", i%6),
		PolicyFailures: report.PolicyFailures,
	}
	verdict.DecidedAt, verdict.ID = (&ledger.Clock{Now: func() time.Time { return at }}).Next()
	return new(must.Get(ledger.Encode(&verdict, ledger.Inputs{}, bundle, result))), search.OfVerdict(verdict.ID, verdict.Consumer, bundle, result)
}

// fill stores verdicts as a commit does, and leaves the indexing to the server.
func fill(ctx context.Context, pool *pgxpool.Pool, key rowauth.Key, start time.Time, from, to int) {
	const round = 40 * groupSize // which bounds how far the cores drift apart
	for ; from < to; from += round {
		workload.Generate(round/groupSize, func(group int) int {
			var rows []*ledger.Verdict
			var documents []search.Document
			for i := from + group*groupSize; i < to && len(rows) < groupSize; i++ {
				row, document := verdictOf(i, start.Add(time.Duration(i)*interval))
				rows = append(rows, row)
				documents = append(documents, document)
			}
			must.Do(postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
				ledger.Append(tx, key, rows, nil)
				search.Enqueue(tx, documents)
				return nil
			}))
			return group
		})
	}
}
