package httpapi_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func (s *site) events(query string) []api.Event {
	s.t.Helper()
	return servertest.Decode[api.Page[api.Event]](s.Admin.Do("GET", "/admin/events?"+query, nil), 200).Items
}

func versionsOf(events []api.Event) (versions []int64) {
	for _, event := range events {
		versions = append(versions, event.Version)
	}
	return versions
}

func TestEventsAreFilteredAndPagedInEitherOrder(t *testing.T) {
	s := newSite(t) // Its events are the first token, acme's key, bolt's key and billing's token.
	s.Admin.Enrol("ops", api.RoleAdmin).Do("POST", keyPath(s.bolt)+"/revoke", Object{"reason": "leaked"}).Want(200)
	all := s.events("order=oldest")
	third := all[2].At.Format(time.RFC3339Nano)
	admin := must.Get(client.New(s.URL, s.Admin.Token))
	for query, want := range map[string][]int64{
		"action=key_pinned":                        {3, 2},
		"actor=ops":                                {6},
		"subject=" + s.bolt.KeyID.String():         {6, 3},
		"deployer=bolt&actor=admin":                {3},
		"since=" + third:                           {6, 5, 4, 3},
		"until=" + third:                           {2, 1},
		"order=oldest&action=token_created":        {1, 4, 5},
		"order=oldest&after=" + all[3].ID.String(): {5, 6},
		"actor=nobody":                             nil,
	} {
		for _, limit := range []string{"1", "100"} {
			got := must.Get(client.Collect(admin.SearchEvents(t.Context(), must.Get(url.ParseQuery(query+"&limit="+limit)))))
			if !slices.Equal(versionsOf(got), want) {
				t.Errorf("%s in pages of %s: got %v, want %v", query, limit, versionsOf(got), want)
			}
		}
	}
	for query, detail := range map[string]string{
		"since=today": "RFC 3339", "action=key_revoke": "key_revoked", "order=up": "order", "after=" + all[0].ID.String(): "order=oldest", "order=oldest&after=3": "id",
	} {
		wantProblem(t, s.Admin.Do("GET", "/admin/events?"+query, nil), 400, detail)
	}

	s.cluster()
	s.Admin.Do("POST", "/admin/sessions/end", Object{"name": "sso:ada"}).Want(204)
	seen := servertest.Decode[api.Page[api.Event]](s.Admin.Enrol("soc", api.RoleResponder).Do("GET", "/admin/events?order=oldest", nil), 200)
	if got := versionsOf(seen.Items); !slices.Equal(got, []int64{2, 3, 6}) {
		t.Errorf("a responder sees %v", got)
	}
}

func TestFollowingStartsAgainAfterALostEventAndThenGetsNewOnes(t *testing.T) {
	s := newSite(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got []string
	for event, err := range must.Get(client.New(s.URL, s.Admin.Token)).FollowEvents(ctx, url.Values{"deployer": {"bolt"}}, uuid.New()) {
		got = append(got, fmt.Sprintf("%s %t", event.Action, err != nil))
		if event.Action == api.KeyPinnedAction {
			s.revoke(s.bolt)
		}
		if len(got) == 3 {
			break
		}
	}
	if want := []string{" true", "key_pinned false", "key_revoked false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryDescribedActionCanBeFilteredBy(t *testing.T) {
	var described []api.Action
	for _, action := range must.Get(openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI))).Components.Schemas["Action"].Value.Enum {
		described = append(described, api.Action(action.(string)))
	}
	if slices.Sort(described); !slices.Equal(described, slices.Sorted(slices.Values(api.Actions()))) {
		t.Errorf("the description has %v, and api.Actions has %v", described, api.Actions())
	}
}

type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func TestEachEventIsLoggedWithItsDeployerAndReason(t *testing.T) {
	log := new(logLines)
	s := newSite(t, func(c *server.Config) { c.Log = slog.New(slog.NewTextHandler(log, nil)) })
	s.revoke(s.bolt)
	s.Admin.Do("POST", "/admin/keys/apply", Object{"keys": []Object{pinning(s.NewKey("core")), pinning(s.NewKey("dyne"))}}).Want(200)
	log.mu.Lock()
	defer log.mu.Unlock()
	for _, want := range []string{"action=key_revoked subject=" + s.bolt.KeyID.String() + " actor=admin deployer=bolt reason=leaked", "deployer=core", "deployer=dyne"} {
		if !strings.Contains(log.text.String(), want) {
			t.Errorf("the log lacks %q: %s", want, log.text.String())
		}
	}
}
