package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func (u user) wantSignedOut() {
	u.t.Helper()
	if to := u.get("/console/search").location(); !strings.HasPrefix(to, "/console/sign-in") {
		u.t.Errorf("was sent to %s", to)
	}
}

func TestASessionWorksOnEveryReplicaUntilItEnds(t *testing.T) {
	var ahead atomic.Int64
	first := servertest.Start(t, func(c *server.Config) {
		c.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	})
	second := first.Another(func(c *server.Config) { c.DatabaseURL += "&default_query_exec_mode=exec" }) // as behind PgBouncer
	begin := func(expiry *time.Time) (here, there user, token api.NewToken) {
		token = servertest.Decode[api.NewToken](first.Admin.Do("POST", "/admin/tokens", api.CreateToken{Name: "x", Role: api.RoleResponder, ExpiresAt: expiry}), 201)
		here = signedIn(t, &servertest.Caller{URL: first.URL, Token: " " + token.Secret + "\r\n"})
		there = user{t, second.URL, here.cookie}
		there.get("/console").want(200, "Overview")
		return here, there, token
	}

	here, there, token := begin(nil)
	sibling := signedIn(t, &servertest.Caller{URL: second.URL, Token: token.Secret})
	there.post("/console/sign-out").want(303)
	here.wantSignedOut()
	sibling.get("/console").want(200)
	user{t, first.URL, "verifierd_session=" + token.ID.String() + ".guess"}.wantSignedOut()

	_, there, token = begin(nil)
	first.Admin.Do("DELETE", "/admin/tokens/"+token.ID.String(), nil).Want(204)
	there.wantSignedOut()

	_, shortLived, _ := begin(new(time.Now().Add(time.Hour)))
	_, there, _ = begin(nil)
	ahead.Store(int64(2 * time.Hour))
	shortLived.wantSignedOut()
	there.get("/console").want(200)
	ahead.Store(int64(12 * time.Hour))
	there.wantSignedOut()
}

func TestOneTokenKeepsOnlyItsNewestSessions(t *testing.T) {
	s := servertest.Start(t)
	oldest, next := signedIn(t, s.Admin), signedIn(t, s.Admin)
	for range 99 {
		signedIn(t, s.Admin)
	}
	oldest.wantSignedOut()
	next.get("/console").want(200)
}

func TestTheCookieIsOfNoUseElsewhere(t *testing.T) {
	s := servertest.Start(t)
	nobody := user{t: t, url: s.URL}
	for origin, secure := range map[string]bool{s.URL: false, strings.Replace(s.URL, "http:", "https:", 1): true} {
		cookie := nobody.do("POST", "/console/sign-in", encode("token", s.Admin.Token), "Origin", origin).want(303).Cookies()[0]
		if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Secure != secure || cookie.Path != "/console" || strings.Contains(cookie.Value, s.Admin.Token[4:20]) {
			t.Errorf("from %s: %v", origin, cookie)
		}
		user{t, s.URL, cookie.Name + "=" + cookie.Value}.get("/admin/keys").want(401)
		nobody.do("GET", "/admin/keys", nil, "Authorization", "Bearer "+cookie.Value).want(401)
		nobody.post("/console/sign-in", "token", cookie.Value).want(403)
	}
	nobody.post("/console/sign-in", "token", "\uFEFF\""+s.Admin.Token+"\"\r\n").want(303)
	nobody.post("/console/sign-in", "token", "vfd_wrong").want(403, "unknown, deleted or expired").lacks("vfd_wrong")
	nobody.post("/console/sign-in", "token", s.Admin.Token, "padding", strings.Repeat("x", 5000)).want(413, "at most 4 KiB")
}

func TestSigningInKeepsALinkButNeverLeavesTheConsole(t *testing.T) {
	s := servertest.Start(t)
	nobody := user{t: t, url: s.URL}
	const shared = "/console/search?accepted=false&deployer=a%26b"
	action := nobody.get(nobody.get(shared).location()).want(200).attributes("action")[0]
	if to := nobody.post(action, "token", s.Admin.Token).location(); to != shared {
		t.Errorf("arrived at %s", to)
	}
	for _, next := range []string{"//example.com", "https://example.com/console/keys", `/\example.com`, "/console/../admin/keys", "/console/%2e%2e/x", `/console/..\..\x`, "/console//example.com", "javascript:x", "/console/\r\nX: y"} {
		to := nobody.post("/console/sign-in?next="+url.QueryEscape(next), "token", s.Admin.Token).location()
		if !strings.HasPrefix(to+"/", "/console/") || strings.ContainsAny(to, "\\\r\n") || strings.Contains(to, "/../") {
			t.Errorf("%q leads to %q", next, to)
		}
	}
}

type gate struct{ method, path, roles string }

// gates gives each page's roles, by their first letters.
func (s *scene) gates() []gate {
	key, receipt := "/console/keys/"+s.initech.KeyID.String(), "/console/receipts/"+s.invoice.ID
	return []gate{
		{"GET", "/console/search", "cra"}, {"GET", "/console/export?format=csv", "cra"}, {"GET", s.accepted, "cra"}, {"GET", s.accepted + "/evidence", "cra"},
		{"GET", receipt, "cra"}, {"GET", "/console/compare", "ra"}, {"POST", receipt + "/content", "ca"}, {"POST", receipt + "/erase", "ca"},
		{"GET", "/console/inspect", "cra"}, {"POST", "/console/inspect", "cra"},
		{"GET", "/console/keys", "ra"}, {"POST", "/console/keys", "a"}, {"GET", key, "ra"},
		{"GET", key + "/retire", "a"}, {"POST", key + "/retire", "a"}, {"GET", key + "/revoke", "a"}, {"POST", key + "/revoke", "a"},
		{"GET", "/console/deployers", "ra"}, {"GET", "/console/deployer?name=acme", "ra"}, {"POST", "/console/deployer?name=acme", "a"},
		{"GET", "/console/approvals", "ra"}, {"POST", "/console/approvals", "a"}, {"GET", "/console/consumers", "ra"}, {"GET", "/console/consumer?name=billing", "ra"},
		{"GET", "/console/policies", "ra"}, {"GET", "/console/policy?name=p", "ra"}, {"GET", "/console/policy/edit", "a"}, {"POST", "/console/policy/edit", "a"},
		{"POST", "/console/policy/backtest", "a"}, {"POST", "/console/policy/mode?name=p", "a"}, {"POST", "/console/policy/delete?name=p", "a"},
		{"GET", "/console/webhooks", "a"}, {"POST", "/console/webhooks", "a"}, {"GET", "/console/webhooks/" + uuid.NewString(), "a"},
		{"POST", "/console/webhooks/" + uuid.NewString(), "a"}, {"POST", "/console/webhooks/" + uuid.NewString() + "/delete", "a"},
		{"GET", "/console/changes", "ra"}, {"GET", "/console/tokens", "a"}, {"POST", "/console/tokens", "a"},
		{"POST", "/console/tokens/" + uuid.NewString() + "/delete", "a"}, {"POST", "/console/sign-out", "cra"},
	}
}

func TestEachPageHasTheRolesOfTheAPI(t *testing.T) {
	s := newScene(t)
	for role, caller := range map[string]*servertest.Caller{"c": s.billing, "r": s.responder, "a": s.Admin} {
		u := signedIn(t, caller)
		u.crawl(func(*reply) {}) // no link is offered that the role cannot follow
		for _, g := range s.gates() {
			page := u.do(g.method, g.path, nil)
			if page.StatusCode >= 500 || (page.StatusCode != 403) != strings.Contains(g.roles, role) {
				t.Errorf("%s: %s %s gives %d", caller.Name, g.method, g.path, page.StatusCode)
			}
			if h := page.Header; h.Get("Cache-Control") != "no-store" && g.path != "/console/inspect" || h.Get("X-Content-Type-Options") != "nosniff" ||
				!strings.HasPrefix(h.Get("Content-Security-Policy"), "default-src 'none'; style-src 'self';") {
				t.Errorf("%s has the headers %v", g.path, h)
			}
		}
	}
	for _, g := range s.gates() {
		page := user{t: t, url: s.URL}.do(g.method, g.path, nil)
		if g.method == "POST" && g.path != "/console/sign-out" {
			page.want(403, "nothing was done", "Sign in")
		} else if to := page.location(); !strings.HasPrefix(to, "/console/sign-in") {
			t.Errorf("%s %s sends a stranger to %s", g.method, g.path, to)
		}
	}
	signedIn(t, s.responder).get("/console/changes").want(200, "key pinned").lacks("token created")
}

func TestAConsumerSeesNothingOfAnother(t *testing.T) {
	s := newScene(t)
	other := signedIn(t, s.Admin.Enrol("shipping", api.RoleConsumer))
	other.get(s.accepted).want(404)
	other.get(s.accepted + "/evidence").want(404)
	other.get("/console/search?q=initech").want(200, "No verdict matches")
	other.get("/console/search?q=billing").want(200, "No verdict matches").lacks("Open the consumer", "Given to")
	other.get("/console/search?failed_deployer=initech").want(200, "No verdict matches").lacks("billing")
	signedIn(t, s.responder).get("/console/search?q=billing").want(200, "Open the consumer billing", "2 verdicts")
	other.get("/console/export?format=csv").want(200).lacks("billing")
	other.post("/console/receipts/" + s.invoice.ID + "/content").want(404).lacks(s.invoice.Output)
}

func TestAFormFromAnotherSiteDoesNothing(t *testing.T) {
	s := newScene(t)
	admin, before := signedIn(t, s.Admin), s.API.Registry.Cached().Version
	for _, g := range append(s.gates(), gate{"POST", "/console/sign-in", ""}) {
		for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://example.com"}, {"Origin", "null"}} {
			if g.method == "POST" {
				admin.do("POST", g.path, encode("reason", "x", "suspended", "true", "token", s.Admin.Token), header...).want(403, "another site")
			}
		}
	}
	admin.crawl(func(*reply) {})
	if after := s.API.Registry.Cached().Version; after != before {
		t.Errorf("links and refused forms made %d changes", after-before)
	}
}
