package investigate_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

const backtestPath = "/admin/policies/backtest"

func onlyAcme(consumers ...string) api.BacktestRequest {
	return api.BacktestRequest{
		Policy: api.Policy{Consumers: consumers, AllConsumers: consumers == nil, Mode: api.PolicyMonitor, Expect: &api.Expect{AllowedDeployers: []string{"acme"}}},
		Since:  time.Now().Add(-time.Hour),
	}
}

func (c *casebook) backtest(request api.BacktestRequest) api.Backtest {
	c.t.Helper()
	return servertest.Decode[api.Backtest](c.Admin.Do("POST", backtestPath, request), http.StatusOK)
}

// storeAccepts stores copies of a verdict under new ids.
func (c *casebook) storeAccepts(count int, verdict api.Verdict, bundle *receipt.Bundle) {
	var clock ledger.Clock
	var rows []*ledger.Verdict
	var documents []search.Document
	result := &verify.Result{Valid: true}
	for range count {
		verdict.DecidedAt, verdict.ID = clock.Next()
		row := must.Get(ledger.Encode(&verdict, ledger.Inputs{}, bundle, result))
		rows = append(rows, &row)
		documents = append(documents, search.OfVerdict(verdict.ID, verdict.Consumer, bundle, result))
	}
	c.check(postgres.Transact(c.t.Context(), c.API.Reads, func(tx *postgres.Tx) error {
		ledger.Append(tx, c.API.Registry.Cached().RowKeys().Current(), rows, nil)
		search.Enqueue(tx, documents)
		return nil
	}))
}

func TestABacktestAgreesWithMonitorMode(t *testing.T) {
	investigate.ShrinkBacktests(t)
	c := openCasebook(t)
	request := onlyAcme("billing", "payments")
	request.Policy.Rules = []api.PolicyRule{{Name: "short", CEL: "size(receipts) == 1 || consumer == 'payments'"}}
	c.Admin.Do("PUT", "/admin/policies/watch", request.Policy).Want(http.StatusCreated)
	payments, other := c.Admin.Enrol("payments", api.RoleConsumer), c.Admin.Enrol("other", api.RoleConsumer)

	var denied []uuid.UUID
	byRule := map[string][]uuid.UUID{}
	for range 4 {
		for _, consumer := range []*servertest.Caller{c.consumer, payments, other} {
			for _, verdict := range []api.Verdict{
				consumer.Verify(c.delegate(c.acme), "ok"),
				consumer.Verify(c.delegate(c.acme, c.acme), "ok"),
				consumer.Verify(c.delegate(c.acme, c.globex), "ok"),
				consumer.Verify(c.delegate(c.initech), "a rejection"),
			} {
				for i, failure := range verdict.PolicyFailures {
					byRule[failure.Rule] = slices.Insert(byRule[failure.Rule], 0, verdict.ID)
					if i == 0 {
						denied = slices.Insert(denied, 0, verdict.ID)
					}
				}
			}
		}
	}
	c.deposit(c.delegate(c.initech).Leaf())

	report := c.backtest(request)
	c.equal([]any{report.Complete, report.Examined, report.WouldDeny, report.Unreadable}, []any{true, int64(24), int64(12), int64(0)})
	c.equal(report.ByRule, []api.Denials{
		{Name: "allowed_deployers", WouldDeny: 8, Examples: byRule["allowed_deployers"][:5]},
		{Name: "short", WouldDeny: 8, Examples: byRule["short"][:5]},
	})
	c.equal([]any{report.ByDeployer[0].Name, report.ByDeployer[0].WouldDeny, report.ByDeployer[1].Name}, []any{"globex", int64(8), "acme"})
	c.equal(c.backtest(onlyAcme()).Examined, int64(36))

	var found []uuid.UUID
	for _, verdict := range servertest.Decode[api.Page[api.Verdict]](c.responder.Do("GET", "/verdicts?failed_policy=watch", nil), http.StatusOK).Items {
		found = append(found, verdict.ID)
	}
	c.equal(found, denied)

	// Several backtests can run at once.
	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() {
			streamed, err := must.Get(client.New(c.URL, c.Admin.Token)).Backtest(t.Context(), request, nil)
			if err != nil || streamed.WouldDeny != report.WouldDeny {
				t.Errorf("got %+v, %v", streamed, err)
			}
		})
	}
	runs.Wait()
	c.Admin.Do("POST", backtestPath+"?format=ndjson", request).Want(http.StatusOK)
}

func TestABacktestJudgesEachAcceptAsOfItsOwnTime(t *testing.T) {
	var ahead atomic.Int64
	c := openCasebook(t, func(config *server.Config) {
		config.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	})
	first, second := c.accept(c.delegate(c.acme)), c.accept(c.delegate(c.globex))
	c.revoke(c.acme.KeyID())
	ahead.Store(int64(24 * time.Hour))
	request := onlyAcme("billing")
	request.Policy.Expect.MaxChainAgeSeconds = new(3600.0)
	c.equal(c.backtest(request).ByRule, []api.Denials{{Name: "allowed_deployers", WouldDeny: 1, Examples: []uuid.UUID{second.ID}}})

	request.Since, request.Until = first.DecidedAt, &second.DecidedAt
	report := c.backtest(request)
	c.equal([]int64{report.Examined, report.WouldDeny}, []int64{1, 0})
}

func TestABacktestCountsRowsThatItCannotTrust(t *testing.T) {
	c := openCasebook(t)
	chain := c.delegate(c.globex)
	verdict := c.accept(chain)
	c.storeAccepts(2, verdict, chain.Bundle())
	must.Get(c.API.Reads.Exec(t.Context(), `SET LOCAL session_replication_role = replica;
		UPDATE verdicts SET packed = (SELECT packed FROM verdicts ORDER BY id LIMIT 1)`))
	report := c.backtest(onlyAcme())
	c.equal([]int64{report.Examined, report.WouldDeny, report.Unreadable}, []int64{1, 1, 2})
}

func TestABacktestReportsProgressAndEndsWithItsToken(t *testing.T) {
	investigate.ShrinkBacktests(t)
	c := openCasebook(t)
	chain := c.delegate(c.globex)
	c.storeAccepts(5000, c.accept(chain), chain.Bundle())
	admin := c.Admin.Enrol("leaver", api.RoleAdmin)
	leave := sync.OnceFunc(func() {
		c.Admin.Do("DELETE", "/admin/tokens/"+c.token(admin).TokenID.String(), nil).Want(http.StatusNoContent)
	})
	_, err := must.Get(client.New(c.URL, admin.Token)).Backtest(t.Context(), onlyAcme(), func(counts api.Backtest) {
		c.equal(counts.WouldDeny, counts.Examined)
		if counts.Examined > 0 {
			leave()
		}
	})
	if problem, ok := errors.AsType[*api.Problem](err); !ok || problem.Status != http.StatusUnauthorized {
		t.Errorf("got %v, want a 401", err)
	}
}

func TestABacktestRefusesBadRequests(t *testing.T) {
	c := openCasebook(t)
	c.consumer.Do("POST", backtestPath, onlyAcme()).Want(http.StatusForbidden)
	c.responder.Do("POST", backtestPath, onlyAcme()).Want(http.StatusForbidden)
	for want, edit := range map[string]func(*api.BacktestRequest){
		"since is required": func(r *api.BacktestRequest) { r.Since = time.Time{} },
		"earlier than":      func(r *api.BacktestRequest) { r.Until = new(r.Since.Add(-time.Second)) },
		"consumers must":    func(r *api.BacktestRequest) { r.Policy.AllConsumers = false },
		"column": func(r *api.BacktestRequest) {
			r.Policy.Rules = []api.PolicyRule{{Name: "r", CEL: "leaf.deployr == 'x'"}}
		},
	} {
		request := onlyAcme()
		edit(&request)
		problem := servertest.Decode[api.Problem](c.Admin.Do("POST", backtestPath+"?format=ndjson", request), http.StatusBadRequest)
		if !strings.Contains(problem.Detail, want) {
			t.Errorf("got %q, want %q", problem.Detail, want)
		}
	}
}
