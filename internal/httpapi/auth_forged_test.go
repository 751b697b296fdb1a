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
	"github.com/verifierd/verifierd/internal/must"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/rowauth"
	"github.com/verifierd/verifierd/internal/servertest"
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
	send := func(method, path, body, cookie string) *http.Response {
		request := must.Get(http.NewRequest(method, s.URL+"/console"+path, strings.NewReader(body)))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set("Cookie", "verifierd_session="+cookie)
		response := must.Get(http.DefaultTransport.RoundTrip(request))
		must.Do(response.Body.Close())
		return response
	}
	signedIn := func(cookie string) bool { return send("GET", "/keys", "", cookie).StatusCode == http.StatusOK } //nolint:bodyclose // send closes it
	real := send("POST", "/sign-in", "token="+s.Admin.Token, "").Cookies()[0].Value                              //nolint:bodyclose // send closes it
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
