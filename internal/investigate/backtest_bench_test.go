package investigate_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// BenchmarkBacktest runs a policy with three demands and three rules over accepts of five co-signed
// receipts. It also compares the rate of verdicts with and without a backtest beside them.
func BenchmarkBacktest(b *testing.B) {
	c := openCasebook(b)
	newChain := func() *attest.Chain { return c.delegate(c.acme, c.globex, c.initech, c.globex, c.acme) }
	chain := newChain()
	verdict := c.accept(chain)
	for range 20 {
		c.storeAccepts(1000, verdict, chain.Bundle())
	}
	request := onlyAcme("billing")
	request.Policy.Expect = &api.Expect{AllowedDeployers: []string{"acme", "globex", "initech"}, MaxHops: new(int64(3)), MaxChainAgeSeconds: new(600.0)}
	request.Policy.Rules = []api.PolicyRule{
		{Name: "agents", CEL: "receipts.all(r, r.system_id == 'agent')"},
		{Name: "root", CEL: "root.deployer == leaf.deployer"},
		{Name: "fresh", CEL: "now - leaf.created_at < duration('10m')"},
	}
	admin := must.Get(client.New(c.URL, c.Admin.Token))

	b.Run("one core", func(b *testing.B) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		var examined int64
		for b.Loop() {
			examined += must.Get(admin.Backtest(b.Context(), request, nil)).Examined
		}
		b.ReportMetric(float64(examined)/b.Elapsed().Seconds(), "examined/s")
	})

	consumer := must.Get(client.New(c.URL, c.Admin.Enrol("payments", api.RoleConsumer).Token))
	timeVerdicts := func(withBacktest bool) time.Duration {
		requests := make(chan api.Request, 1500)
		for range cap(requests) {
			requests <- api.Request{Bundle: newChain().Bundle(), Output: new("ok")}
		}
		close(requests)
		var background, callers sync.WaitGroup
		defer background.Wait()
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		background.Go(func() {
			for withBacktest && ctx.Err() == nil {
				_, _ = admin.Backtest(ctx, request, nil)
			}
		})
		start := time.Now()
		for range 32 {
			callers.Go(func() {
				for request := range requests {
					must.Get(consumer.Verify(ctx, request))
				}
			})
		}
		callers.Wait()
		return time.Since(start)
	}
	b.Run("beside verdicts", func(b *testing.B) {
		timeVerdicts(false) // The keys get their tables.
		var without, with time.Duration
		for b.Loop() {
			without += timeVerdicts(false)
			with += timeVerdicts(true)
		}
		b.ReportMetric(100*without.Seconds()/with.Seconds(), "%-of-verdict-rate")
	})
}
