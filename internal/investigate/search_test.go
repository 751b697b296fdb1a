package investigate_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/testkit/ledgertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// found reads every page of a search.
func found(by *servertest.Caller, path string) (ids []uuid.UUID) {
	by.T.Helper()
	for cursor := ""; ; {
		page := servertest.Decode[api.Page[struct {
			ID uuid.UUID `json:"id"`
		}]](by.Do("GET", path+cursor, nil), http.StatusOK)
		for _, item := range page.Items {
			ids = append(ids, item.ID)
		}
		if page.NextCursor == nil {
			return ids
		}
		cursor = "&cursor=" + *page.NextCursor
	}
}

func (c *casebook) wantFound(by *servertest.Caller, query string, want ...api.Verdict) {
	c.t.Helper()
	var ids []uuid.UUID
	for _, verdict := range want {
		ids = append(ids, verdict.ID)
	}
	if got := found(by, "/verdicts?limit=2&"+query); !slices.Equal(got, ids) {
		c.t.Errorf("%s found %v, want %v", query, got, ids)
	}
}

// queuedAndIndexed runs checks before and after the queue has become a segment.
func (c *casebook) queuedAndIndexed(checks func()) {
	checks()
	indexer := search.Indexer{Pool: c.API.Reads, Sizes: search.Sizes{QueueRows: 1, SegmentBytes: 1 << 30}}
	for left := true; left; {
		_, err := indexer.Flush(c.t.Context())
		c.check(err)
		c.check(c.API.Reads.QueryRow(c.t.Context(), "SELECT EXISTS (SELECT FROM search_queue)").Scan(&left))
	}
	checks()
}

func (c *casebook) token(by *servertest.Caller) *auth.Principal {
	return auth.HolderOf(c.API.Registry.Cached().TokenFor(by.Token, time.Now()))
}

// storeRejections is quicker than verifying. It stores the rows as keep leaves them,
// unless it refuses, and returns their ids, newest first.
func (c *casebook) storeRejections(count int, detail string, keep func(i int, row *ledger.Verdict) bool) (ids []uuid.UUID) {
	var clock ledger.Clock
	var rows []*ledger.Verdict
	var documents []search.Document
	bundle, result := c.sign(c.acme, nil).Bundle(), &verify.Result{Reason: api.Expired}
	for i := range count {
		verdict := api.Verdict{Consumer: "billing", Reason: result.Reason, Position: new(0), Detail: detail}
		verdict.DecidedAt, verdict.ID = clock.Next()
		documents = append(documents, search.OfVerdict(verdict.ID, verdict.Consumer, bundle, result))
		row, err := ledger.Encode(&verdict, ledger.Inputs{}, bundle, result)
		c.check(err)
		row.Answer, err = json.Marshal(&verdict) // with its whole detail, which Encode abridges
		c.check(err)
		row.Bundle = bundle.AppendJSON(nil)
		if keep == nil || keep(i, &row) {
			rows, ids = append(rows, &row), append(ids, verdict.ID)
		}
	}
	c.check(postgres.Transact(c.t.Context(), c.API.Reads, func(tx *postgres.Tx) error {
		ledgertest.WriteUnpacked(tx, rows)
		search.Enqueue(tx, documents)
		return nil
	}))
	slices.Reverse(ids)
	return ids
}

func TestEveryFilter(t *testing.T) {
	c := openCasebook(t)
	document := receipt.Sum([]byte("price list"))
	turn, err := c.acme.BeginTurn(t.Context(), attest.Statement{
		System: "planner", Output: []byte("prompt"), Context: receipt.Context{RequestID: "r", TraceID: "t", TenantID: "n", ActorID: "Zoë + 1"},
	})
	c.check(err)
	_, err = turn.Call(t.Context(), attest.ToolCall{
		Tool: receipt.Tool{Name: "quote", Version: "1"}, Policy: receipt.Policy{ID: "p", Version: "1", Decision: receipt.Deny},
		References: []receipt.Reference{{SHA256: document}},
	})
	c.check(err)
	branch, err := turn.Output(t.Context(), attest.Statement{})
	c.check(err)
	chain := c.sign(c.globex, nil, attest.Statement{Joins: []*attest.Chain{branch}})
	auditor := c.Admin.Enrol("auditor", api.RoleConsumer)
	good, again, other := c.accept(chain), c.consumer.Verify(chain, "ok"), auditor.Verify(c.sign(c.initech, nil), "ok")
	c.deposit(branch.Bundle().Chain...)

	c.queuedAndIndexed(func() {
		filters := map[string]string{
			"deployer": "acme", "system_id": "planner", "key_id": strings.ToUpper(c.acme.KeyID().String()), "receipt_id": branch.Leaf().ID.String(),
			"output_hash": branch.Bundle().Chain[0].OutputHash.String(), "request_id": "r", "trace_id": "t", "tenant_id": "n", "actor_id": "Zoë + 1",
			"tool": "quote", "reference": strings.ToUpper(document.String()),
		}
		for name, value := range filters {
			query := name + "=" + url.QueryEscape(value)
			c.wantFound(c.responder, query, again, good)
			c.wantFound(c.consumer, query+"&accepted=true", good)
			c.wantFound(auditor, query)
			c.equal([]int{len(found(c.responder, "/deposits?"+query)), len(found(auditor, "/deposits?"+query))}, []int{1, 0})
		}
		at := func(v api.Verdict, later time.Duration) string {
			return v.DecidedAt.Add(later).Format(time.RFC3339Nano)
		}
		c.wantFound(c.responder, "format=json", other, again, good)
		c.wantFound(c.responder, "accepted=false", again)
		c.wantFound(c.responder, "reason=nonce_replayed", again)
		c.wantFound(c.responder, "consumer=auditor", other)
		c.wantFound(c.consumer, "consumer=auditor")
		c.wantFound(c.responder, "deployer=acme&system_id=agent", again, good)
		c.wantFound(c.responder, "deployer=initech&tool=quote")
		c.wantFound(c.responder, "deployer=planner")
		c.wantFound(c.responder, "since="+at(again, 0)+"&until="+at(other, 0), again)
		c.wantFound(c.responder, "since="+at(again, 1)+"&until="+at(other, 1), other)
		c.wantFound(c.responder, "until=0001-01-01T00:00:00Z")
		c.wantFound(c.responder, "until="+at(again, 0)+"&cursor="+other.ID.String(), good)

		deposit := servertest.Decode[api.Page[api.Deposit]](c.consumer.Do("GET", "/deposits", nil), http.StatusOK).Items[0]
		c.equal([]any{deposit.Depositor, len(deposit.ReceiptIDs), deposit.ReceiptIDs[2]}, []any{"billing", 3, branch.Leaf().ID})
		c.equal(deposit.DepositedAt.After(other.DecidedAt), true)

		activity, err := c.API.Investigator.Activity(t.Context(), c.token(c.responder), time.Now(), time.Hour, 24)
		c.check(err)
		c.equal([]any{activity.Accepted, activity.Rejected, activity.Reasons}, []any{int64(2), int64(1), map[api.Reason]int64{api.NonceReplayed: 1}})
		c.equal(activity.Spans[22].Accepted+activity.Spans[23].Accepted, int64(2))
	})
}

func TestRejectionsMatchOnTheirClaims(t *testing.T) {
	c := openCasebook(t)
	// The bundle is too large to keep, but its terms are not.
	body, err := json.Marshal(map[string]any{"output": "", "bundle": map[string]any{"chain": []any{
		nil, jsontext.Value(`{"payload": {"deployer": "ghost", "system_id": 7}}`), strings.Repeat("x", ledger.MaxRejectedBytes), c.sign(c.acme, nil).Leaf(),
	}}})
	c.check(err)
	verdict := servertest.Decode[api.Verdict](c.consumer.Do("POST", "/verify", body), http.StatusUnprocessableEntity)
	c.wantFound(c.responder, "deployer=ghost&key_id="+c.acme.KeyID().String(), verdict)
	c.wantFound(c.responder, "key_id="+receipt.KeyID{}.String())
}

func TestBadSearchesAreNamed(t *testing.T) {
	c := openCasebook(t)
	for path, want := range map[string]string{
		"/verdicts?deployr=acme":                    "deployr",
		"/verdicts?deployer=":                       "deployer",
		"/verdicts?tool=a&tool=b":                   "tool",
		"/verdicts?tool=a%00":                       "tool must not contain",
		"/verdicts?accepted=yes":                    "accepted",
		"/verdicts?reason=revoked":                  "key_revoked",
		"/verdicts?key_id=abc":                      "key_id must be 16 hex",
		"/verdicts?cursor=7":                        "cursor",
		"/verdicts?cursor=" + uuid.Nil.String():     "cursor",
		"/verdicts?limit=1001":                      "limit",
		"/verdicts?format=xml":                      "format",
		"/verdicts?format=csv&limit=5":              "limit",
		"/verdicts?format=csv&reference=abc":        "reference",
		"/verdicts?until=yesterday":                 "until must be an RFC 3339",
		"/verdicts?since=2027-01-02T09:00:00+01:00": "%2B",
		"/deposits?accepted=true":                   "accepted",
		"/deposits?since=2027-01-02T00:00:00Z&until=2027-01-01T00:00:00Z": "earlier than since",
		"/keys/abc/impact": "key_id",
	} {
		if problem := servertest.Decode[api.Problem](c.responder.Do("GET", path, nil), http.StatusBadRequest); !strings.Contains(problem.Detail, want) {
			t.Errorf("%s: %q does not mention %q", path, problem.Detail, want)
		}
	}
	_, err := c.API.Investigator.Verdicts(t.Context(), c.token(c.responder), url.Values{"deployr": {"acme"}}, registry.Paging{Limit: 1})
	c.equal(strings.Contains(fmt.Sprint(err), "deployr"), true)
}

func TestPagingIsStableWhileTwoReplicasWrite(t *testing.T) {
	c := openCasebook(t)
	replicas := []*servertest.Caller{c.consumer, c.consumer.At(c.Another().URL)}
	var existing []uuid.UUID
	for i := range 20 {
		existing = append(existing, replicas[i%2].Verify(c.sign(c.acme, nil), "ok").ID)
		c.equal(slices.Contains(found(replicas[1-i%2], "/verdicts?deployer=acme"), existing[i]), true)
	}
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, replica := range replicas {
		writers.Go(func() {
			for range 30 {
				replica.Verify(c.sign(c.acme, nil), "ok")
			}
		})
	}
	newestFirst := func(a, b uuid.UUID) int { return bytes.Compare(b[:], a[:]) }
	c.queuedAndIndexed(func() {
		got := found(c.responder, "/verdicts?deployer=acme&limit=3")
		c.equal(slices.IsSortedFunc(got, newestFirst) && len(slices.Compact(slices.Clone(got))) == len(got), true)
		c.equal(slices.ContainsFunc(existing, func(id uuid.UUID) bool { return !slices.Contains(got, id) }), false)
	})
}

func TestSearchPassesOverRowsThatAreGone(t *testing.T) {
	c := openCasebook(t)
	kept := c.storeRejections(40, "", func(i int, _ *ledger.Verdict) bool { return i%9 == 4 })
	c.equal(found(c.responder, "/verdicts?limit=2"), kept)
}

func TestAPageOfLargeVerdictsEndsEarly(t *testing.T) {
	c := openCasebook(t)
	ids := c.storeRejections(3, strings.Repeat("x", investigate.MaxPageBytes/2), nil)
	page, err := c.API.Investigator.Verdicts(t.Context(), c.token(c.responder), nil, registry.Paging{Limit: api.MaxPageSize})
	c.check(err)
	c.equal([]any{len(page.Items), page.NextCursor}, []any{2, new(ids[1].String())})
	c.wantFound(c.responder, "cursor="+*page.NextCursor, api.Verdict{ID: ids[2]})
}

func TestASlowSearchIsCutOff(t *testing.T) {
	c := openCasebook(t)
	tx, err := c.API.Reads.Begin(t.Context())
	c.check(err)
	defer func() { c.check(tx.Rollback(t.Context())) }()
	_, err = tx.Exec(t.Context(), "LOCK search_queue")
	c.check(err)
	c.API.Investigator.TimeLimit = 50 * time.Millisecond
	for _, path := range []string{"/verdicts", "/verdicts?format=csv", "/deposits"} {
		problem := servertest.Decode[api.Problem](c.responder.Do("GET", path, nil), http.StatusServiceUnavailable)
		c.equal(strings.Contains(problem.Detail, "did not finish within 50ms"), true)
	}
}
