package httpapi_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

func (s *site) exec(sql string, args ...any) { must.Get(s.API.Reads.Exec(s.t.Context(), sql, args...)) }

// forgeEvent inserts an event with the MAC of a real one.
func (s *site) forgeEvent(version int64, record registry.Record) {
	record.ID, record.Version = uuid.New(), version
	s.exec("INSERT INTO registry_events SELECT $1, $2, $3, mac FROM registry_events LIMIT 1", version, postgres.UUID(record.ID), must.Get(json.Marshal(&record)))
}

func TestForgedEventsAreIgnoredAndBlockNoChange(t *testing.T) {
	s := newSite(t)
	unrevoked := s.revoke(s.bolt)
	unrevoked.Status = api.StatusActive
	next, secret := s.API.Registry.Cached().Version+1, registry.NewSecret()
	for _, version := range []int64{1, next, next + 1, 1 << 62} {
		s.forgeEvent(version, registry.Record{Event: api.Event{Action: api.KeyPinnedAction, Key: &unrevoked}})
		s.forgeEvent(version, registry.Record{
			Event:       api.Event{Action: api.TokenCreatedAction, Token: &api.Token{ID: uuid.New(), Name: "intruder", Role: api.RoleAdmin}},
			TokenSHA256: receipt.Sum([]byte(secret)),
		})
	}
	s.exec("INSERT INTO registry_events SELECT $1, id, event, mac FROM registry_events WHERE position('key_pinned' IN event) > 0 AND version = 3", next)

	replicas := []*servertest.Server{s.Server, s.Another()}
	for _, replica := range replicas {
		wantVerdict(s.billing.At(replica.URL), s.leaf().Request(), api.KeyRevoked)
		wantVerdict(s.billing.At(replica.URL), s.root().Request(), accepted)
		(&servertest.Caller{T: t, URL: replica.URL, Token: secret}).Do("GET", "/admin/keys", nil).Want(401)
	}
	s.revoke(s.acme)
	for _, replica := range replicas {
		wantVerdict(s.billing.At(replica.URL), s.root().Request(), api.KeyRevoked)
		for deadline := time.Now().Add(time.Minute); replica.API.Translog.Keyring.Alarm.Count(rowauth.Event) != 9; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the alarm counts %d forged events, want 9", replica.API.Translog.Keyring.Alarm.Count(rowauth.Event))
			}
		}
	}
	report := must.Get(audit.Run(context.Background(), s.API.Reads, audit.Options{}))
	if len(report.Counts) != 1 || report.Counts[audit.EventUnlogged] != 9 {
		t.Errorf("the audit found %+v", report.Findings)
	}
}

func TestAForgedOrProlongedConsoleSessionSignsNobodyIn(t *testing.T) {
	s := newSite(t)
	send := func(method, path, body, cookie string) (status int, cookies []*http.Cookie) {
		request := must.Get(http.NewRequest(method, s.URL+"/console"+path, strings.NewReader(body)))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set("Cookie", "verifierd_session="+cookie)
		response, err := http.DefaultTransport.RoundTrip(request)
		must.Do(err)
		defer response.Body.Close()
		return response.StatusCode, response.Cookies()
	}
	signedIn := func(cookie string) bool {
		status, _ := send("GET", "/keys", "", cookie)
		return status == http.StatusOK
	}
	_, cookies := send("POST", "/sign-in", "token="+s.Admin.Token, "")
	real := cookies[0].Value
	if !signedIn(real) {
		t.Fatal("a real session does not work")
	}
	tokenID, _, _ := strings.Cut(real, ".")
	s.exec("INSERT INTO console_sessions SELECT token_id, sha256('chosen'), expires_at, mac FROM console_sessions")
	if signedIn(tokenID + ".chosen") {
		t.Error("a forged session works")
	}
	s.exec("UPDATE console_sessions SET expires_at = 'infinity'")
	if signedIn(real) {
		t.Error("a prolonged session works")
	}
	if count := s.API.Translog.Keyring.Alarm.Count(rowauth.Session); count != 2 {
		t.Errorf("the alarm counts %d forged sessions, want 2", count)
	}
}

func TestAForgedVerdictIsNotShown(t *testing.T) {
	s := newSite(t)
	real := wantVerdict(s.billing, s.leaf().Request(), accepted)
	_, forged := new(ledger.Clock).Next()
	s.exec("INSERT INTO verdicts (id, consumer, packed, mac) SELECT $1, consumer, packed, mac FROM verdicts", postgres.UUID(forged))
	must.Do(postgres.Transact(t.Context(), s.API.Reads, func(tx *postgres.Tx) error {
		stored := servertest.Decode[api.StoredVerdict](s.Admin.Do("GET", "/verdicts/"+real.ID.String(), nil), 200)
		search.Enqueue(tx, []search.Document{search.OfVerdict(forged, "billing", &receipt.Bundle{Chain: stored.Receipts}, &verify.Result{Valid: true})})
		return nil
	}))
	s.Admin.Do("GET", "/verdicts/"+forged.String(), nil).Want(404)
	s.Admin.Do("GET", "/verdicts/"+forged.String()+"/evidence", nil).Want(404)
	if page := servertest.Decode[api.Page[api.Verdict]](s.Admin.Do("GET", "/verdicts", nil), 200); len(page.Items) != 1 {
		t.Errorf("a search finds %d verdicts, want only the real one", len(page.Items))
	}
	if count := s.API.Translog.Keyring.Alarm.Count(rowauth.Verdict); count != 3 {
		t.Errorf("the alarm was raised %d times, want 3", count)
	}
}
