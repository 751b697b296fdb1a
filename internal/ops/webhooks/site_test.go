package webhooks_test

import (
	"net/http"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/testkit/webhooktest"
	"github.com/verifierd/verifierd/internal/verify"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A site is a replica with two deployers and two consumers.
type site struct {
	*servertest.Server
	t                testing.TB
	acme, globex     *attest.Signer
	billing, support *servertest.Caller
}

func newSite(t testing.TB) *site {
	s := &site{Server: servertest.Start(t), t: t}
	s.acme, s.globex = s.Admin.Pin("acme"), s.Admin.Pin("globex")
	s.billing, s.support = s.Admin.Enrol("billing", api.RoleConsumer), s.Admin.Enrol("support", api.RoleConsumer)
	return s
}

func (s *site) equal(got, want any) {
	s.t.Helper()
	if !reflect.DeepEqual(got, want) {
		s.t.Fatalf("got  %.2000v\nwant %.2000v", got, want)
	}
}

func (s *site) sameIDs(got []uuid.UUID, want ...uuid.UUID) {
	s.t.Helper()
	sorted := func(ids []uuid.UUID) []uuid.UUID {
		return slices.SortedFunc(slices.Values(ids), func(a, b uuid.UUID) int { return slices.Compare(a[:], b[:]) })
	}
	if len(got) != len(want) || !slices.Equal(sorted(got), sorted(want)) {
		s.t.Fatalf("got %d verdicts, want %d:\n%v\n%v", len(got), len(want), got[:min(len(got), 10)], want[:min(len(want), 10)])
	}
}

func (s *site) sign(signer *attest.Signer, statement attest.Statement) *attest.Chain {
	statement.System, statement.Output = "agent", []byte("ok")
	return must.Get(signer.Sign(s.t.Context(), statement))
}

func (s *site) root(signer *attest.Signer) *attest.Chain { return s.sign(signer, attest.Statement{}) }

func (s *site) accept(consumer *servertest.Caller, chain *attest.Chain) api.Verdict {
	s.t.Helper()
	verdict := consumer.Verify(chain, "ok")
	s.equal(verdict.Reason, api.Reason(""))
	return verdict
}

// storeCopies stores authentic copies of an accept under new ids, much faster than verifying would.
func (s *site) storeCopies(count int, verdict api.Verdict, chain *attest.Chain) (ids []uuid.UUID) {
	var clock ledger.Clock
	var rows []*ledger.Verdict
	var documents []search.Document
	result := &verify.Result{Valid: true}
	for range count {
		verdict.DecidedAt, verdict.ID = clock.Next()
		rows = append(rows, new(must.Get(ledger.Encode(&verdict, ledger.Inputs{}, chain.Bundle(), result))))
		documents = append(documents, search.OfVerdict(verdict.ID, verdict.Consumer, chain.Bundle(), result))
		ids = append(ids, verdict.ID)
	}
	s.transact(func(tx *postgres.Tx) {
		ledger.Append(tx, s.API.Registry.Cached().RowKeys().Current(), rows, nil)
		search.Enqueue(tx, documents)
	})
	return ids
}

func (s *site) transact(queue func(*postgres.Tx)) {
	s.t.Helper()
	s.equal(postgres.Transact(s.t.Context(), s.API.Reads, func(tx *postgres.Tx) error { queue(tx); return nil }), nil)
}

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	s.transact(func(tx *postgres.Tx) { tx.Queue(sql, args...) })
}

func (s *site) revoke(signer *attest.Signer, leakedAt ...time.Time) {
	s.t.Helper()
	body := map[string]any{"reason": "leaked"}
	for _, at := range leakedAt {
		body["leaked_at"] = at
	}
	s.Admin.Do("POST", "/admin/keys/"+signer.KeyID().String()+"/revoke", body).Want(http.StatusOK)
}

func (s *site) deliveries(r *webhooktest.Receiver, query string) []api.Delivery {
	s.t.Helper()
	return servertest.Decode[api.Page[api.Delivery]](s.Admin.Do("GET", r.Path()+"/deliveries"+query, nil), http.StatusOK).Items
}

// settle waits until every registry event so far has been queued for the receivers, and delivered.
func (s *site) settle(receivers ...*webhooktest.Receiver) {
	s.t.Helper()
	version := must.Get(s.API.Registry.Fresh(s.t.Context())).Version
	for _, r := range receivers {
		webhooktest.Eventually(s.t, "a webhook to catch up", func() (done bool) {
			s.equal(s.API.Reads.QueryRow(s.t.Context(), `SELECT (SELECT count(*) = 2 FROM webhook_cursors WHERE webhook_id = $1 AND next_version > $2)
				AND NOT EXISTS (SELECT FROM webhook_deliveries WHERE webhook_id = $1 AND state = 'pending')`, postgres.UUID(r.ID), version).Scan(&done), nil)
			return done
		})
	}
}
