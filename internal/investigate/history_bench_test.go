package investigate_test

import (
	"crypto/rand"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/search"
	"github.com/verifierd/verifierd/internal/verify"
)

var historyVerdicts = flag.Int("history.verdicts", 10_000, "how many other verdicts BenchmarkHistory runs among")

// BenchmarkHistory reads 100 links, from one bundle and from a deposit each.
// Their root is in a tenth of all verdicts, and they come in among those.
func BenchmarkHistory(b *testing.B) {
	c := openCasebook(b)
	root := c.delegate(c.acme)
	c.accept(root)
	whole, apart, filler := root, root, c.delegate(c.acme, c.globex, c.initech, c.acme, c.globex)
	for depth := 1; depth < 100; depth++ {
		signer := []*attest.Signer{c.acme, c.globex}[depth%2]
		whole, apart = c.sign(signer, whole), c.sign(signer, apart)
		c.deposit(apart.Leaf())
		c.fillAround(root, filler, (*historyVerdicts+98)/99)
	}
	c.accept(whole)
	c.awaitIndex()
	run := func(name string, chain *attest.Chain, valid bool) {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				start := time.Now()
				history, err := c.API.Investigator.History(b.Context(), &api.Token{}, chain.Leaf().ID, 100)
				if took = append(took, time.Since(start)); err != nil || history.Depth != 100 || history.Valid != valid {
					b.Fatal(history.Depth, history.Valid, err)
				}
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)*95/100].Seconds()*1000, "p95-ms")
		})
	}
	run("accepted", whole, true)
	run("deposited", apart, true)
	c.revoke(c.acme.KeyID())
	c.pin("acme")
	run("accepted, revoked", whole, false)
	run("deposited, revoked", apart, false)
}

// fillAround indexes verdicts like filler's, under new receipt ids. Their rows
// are stubs, which a history has no reason to read.
func (c *casebook) fillAround(root, filler *attest.Chain, count int) {
	var clock ledger.Clock
	var rows []*ledger.Verdict
	var documents []search.Document
	bundle := filler.Bundle()
	for i := range count {
		for _, r := range bundle.Chain {
			_, _ = rand.Read(r.ID[:])
			r.OutputHash = r.ID
		}
		if i%10 == 0 {
			bundle.Chain[0].ID = root.Leaf().ID
		}
		_, id := clock.Next()
		rows = append(rows, &ledger.Verdict{ID: id, Consumer: "billing", Answer: []byte{}, Inputs: []byte{}, Bundle: []byte("stub")})
		documents = append(documents, search.OfVerdict(id, "billing", bundle, &verify.Result{Valid: true}))
	}
	c.check(postgres.Transact(c.t.Context(), c.API.Reads, func(tx *postgres.Tx) error {
		ledger.AppendVerdicts(tx, rows)
		for group := range slices.Chunk(documents, 100) {
			search.Enqueue(tx, group)
		}
		return nil
	}))
}

// awaitIndex returns when the indexer has nothing left to flush or merge.
func (c *casebook) awaitIndex() {
	for behind := true; behind; time.Sleep(time.Second) {
		c.check(c.API.Reads.QueryRow(c.t.Context(), `SELECT (SELECT coalesce(sum(octet_length(documents)), 0) >= $1 FROM search_queue)
			OR EXISTS (SELECT FROM search_segments WHERE size < $2 GROUP BY level HAVING count(*) >= $3)`,
			search.DefaultSizes.QueueBytes, search.DefaultSizes.FullBytes, search.DefaultSizes.FanIn).Scan(&behind))
	}
}
