package console_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// Every route of the API and the console is requested. Those that could call a receipt
// valid must refuse, and the rest must keep working so that an operator can investigate.
func TestOnlyRoutesThatJudgeAreRefusedWhileVerdictsAreStopped(t *testing.T) {
	s := servertest.Start(t)
	signer := s.Admin.Pin("acme")
	output := "hello"
	chain := must.Get(signer.Sign(t.Context(), attest.Statement{System: "writer", OutputHash: new(receipt.Sum([]byte(output)))}))
	verdict := s.Admin.Verify(chain, output)
	must.Do(s.API.Registry.Announce(t.Context(), func(*postgres.Tx) (*api.Event, error) {
		return &api.Event{Action: api.DatabaseRestoredAction, Recovery: &api.Recovery{}}, nil
	}))
	admin := &servertest.Caller{T: t, URL: s.URL, Token: must.Get(s.API.Registry.RecoverAdmin(t.Context())).Secret}

	leaf := chain.Leaf().ID.String()
	key := signer.KeyID().String()
	fill := strings.NewReplacer(
		"/receipts/{id}", "/receipts/"+leaf, "{other}", leaf, "/verdicts/{id}", "/verdicts/"+verdict.ID.String(),
		"/keys/{id}", "/keys/"+key, "{key_id}", key, "{id}", uuid.NewString(), "{name}", "acme")
	request := api.Request{Bundle: chain.Bundle(), Output: &output}

	var refused []string
	must.Do(chi.Walk(s.Handler.(chi.Routes), func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		var status int
		var body string
		if strings.HasPrefix(pattern, "/console") {
			page := signedIn(t, admin).do(method, fill.Replace(pattern), nil)
			status, body = page.StatusCode, page.body
		} else {
			var sent any
			if method == http.MethodPost {
				sent = request
			}
			reply := admin.Do(method, fill.Replace(pattern), sent)
			status, body = reply.Status, string(reply.Body)
		}
		switch {
		case status == http.StatusServiceUnavailable && (method == http.MethodHead || strings.Contains(body, "erdicts have stopped")):
			refused = append(refused, method+" "+pattern)
		case status >= http.StatusInternalServerError || status == http.StatusUnauthorized:
			t.Errorf("%s %s: got %d %.300s", method, pattern, status, body)
		}
		return nil
	}))

	want := []string{
		"GET /readyz",
		"POST /verify", "POST /verify/batch", "POST /receipts", "POST /inspect", "POST /inspect/batch",
		"GET /receipts/{id}/history", "GET /receipts/{id}/replay",
		"GET /receipts/{id}/compare/{other}", "POST /receipts/{id}/compare/{other}", "GET /compare", "POST /compare",
		"POST /console/inspect", "GET /console/receipts/{id}", "GET /console/compare",
		"POST /console/receipts/{id}/content", "POST /console/receipts/{id}/erase",
	}
	for _, route := range want {
		if path, isGet := strings.CutPrefix(route, "GET "); isGet {
			want = append(want, "HEAD "+path)
		}
	}
	slices.Sort(refused)
	slices.Sort(want)
	if !slices.Equal(refused, want) {
		t.Errorf("the refused routes are\n%q\nwant\n%q", refused, want)
	}
}
