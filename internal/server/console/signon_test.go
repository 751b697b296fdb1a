package console_test

import (
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth/sso"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/idptest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

func signOnConfig(issuer, address string) *sso.Config {
	return &sso.Config{Issuer: issuer, ClientID: idptest.Audience, URL: address, Scopes: []string{"email", "groups"}, Roles: []sso.Rule{
		{Role: api.RoleAdmin, Claim: "groups", Value: "security"},
		{Role: api.RoleRegistrar, Claim: "realm.roles", Value: "keys"},
		{Role: api.RoleResponder, Claim: "groups", Value: "on-call"},
	}}
}

// A company is a replica with single sign-on.
type company struct {
	*servertest.Server
	t        *testing.T
	provider *idptest.Provider
	ahead    atomic.Int64
}

func newCompany(t *testing.T) *company {
	c := &company{t: t, provider: idptest.Start(t)}
	c.provider.Handle("/userinfo", idptest.Answer(idptest.Claims{"sub": "ada"}))
	c.Server = servertest.Start(t, func(config *server.Config) {
		config.SSO = signOnConfig(c.provider.URL, "https://verifierd.example")
		config.Now = func() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }
	})
	return c
}

// begin starts a sign-in, and has the provider answer it with these changes to an admin's claims.
// It returns the browser, and the address to which the provider would send it back.
func (c *company) begin(changes idptest.Claims) (user, string) {
	started := user{t: c.t, url: c.URL}.get("/console/sso/start?next=/console/keys")
	asked := must.Get(url.Parse(started.location())).Query()
	claims := idptest.Claims{"nonce": asked.Get("nonce"), "email": "ada@example.com", "email_verified": true, "groups": []string{"on-call", "security"}}
	maps.Copy(claims, changes)
	c.provider.Handle("/token", func(w http.ResponseWriter, r *http.Request) {
		if oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != asked.Get("code_challenge") {
			c.t.Error("the code's verifier does not match its challenge")
		}
		idptest.Answer(idptest.Claims{"access_token": "a", "token_type": "Bearer", "id_token": c.provider.JWT("ada", claims)})(w, r)
	})
	return c.browserAfter(started, "verifierd_sign_on"), "/console/sso/callback?code=c&state=" + asked.Get("state")
}

func (c *company) browserAfter(r *reply, name string) user {
	c.t.Helper()
	for _, cookie := range r.Cookies() {
		if cookie.Name == name && cookie.Secure && cookie.HttpOnly {
			return user{t: c.t, url: c.URL, cookie: name + "=" + cookie.Value}
		}
	}
	c.t.Fatalf("no secure cookie %s in %v: %s", name, r.Header, r.text())
	return user{}
}

func (c *company) signOn(changes idptest.Claims) user {
	c.t.Helper()
	browser, back := c.begin(changes)
	return c.browserAfter(browser.get(back), "verifierd_session")
}

func (u user) at(replica *servertest.Server) user {
	return user{t: u.t, url: replica.URL, cookie: u.cookie}
}

func (u user) isSignedIn() bool { return u.get("/console/keys").StatusCode == http.StatusOK }

func TestSignOnWorksAcrossReplicasUntilTheSessionEnds(t *testing.T) {
	c := newCompany(t)
	other := c.Another()
	browser, back := c.begin(nil)
	finished := browser.at(other).get(back)
	if to := finished.location(); to != "/console/keys" {
		t.Errorf("led to %s", to)
	}
	ada := c.browserAfter(finished, "verifierd_session")
	ada.post("/console/tokens", "name", "billing", "role", "consumer").location()
	events := servertest.Decode[api.Page[api.Event]](c.Admin.Do("GET", "/admin/events?subject=billing", nil), http.StatusOK).Items
	if len(events) != 1 || events[0].Actor != "sso:ada@example.com" {
		t.Errorf("recorded %+v", events)
	}

	stricter := c.Another(func(config *server.Config) {
		config.SSO = signOnConfig(c.provider.URL, "https://verifierd.example")
		config.SSO.Roles = config.SSO.Roles[1:]
	})
	without := c.Another(func(config *server.Config) { config.SSO = nil })
	if ada.at(stricter).isSignedIn() || ada.at(without).isSignedIn() {
		t.Error("a session outlasts the rules that gave it its role")
	}
	for how, end := range map[string]func(user){
		"signing out": func(u user) { u.post("/console/sign-out").location() },
		"an admin": func(user) {
			c.Admin.Do("POST", "/admin/sessions/end", api.EndSessions{Name: "sso:ada@example.com"}).Want(204)
		},
		"time": func(user) { c.ahead.Store(int64(8 * time.Hour)) },
	} {
		c.ahead.Store(0)
		ada = c.signOn(nil)
		if !ada.at(other).isSignedIn() {
			t.Fatal("a new session does not work")
		}
		end(ada)
		if ada.at(other).isSignedIn() {
			t.Errorf("%s does not end a session", how)
		}
	}
}

func TestSignOnRefusesWhatItCannotTrust(t *testing.T) {
	c := newCompany(t)
	refused := func(r *reply, text string) {
		t.Helper()
		if r.want(http.StatusForbidden, text); len(r.Cookies()) > 0 {
			t.Errorf("set %v", r.Cookies())
		}
	}
	for _, bad := range []struct {
		claims idptest.Claims
		text   string
	}{
		{idptest.Claims{"groups": []string{"Security", "staff"}}, "has a role here"},
		{idptest.Claims{"groups": "security-guests"}, "has a role here"},
		{idptest.Claims{"groups": nil}, "has a role here"},
		{idptest.Claims{"email_verified": false}, "email_verified"},
		{idptest.Claims{"email": "a\nb"}, "control character"},
		{idptest.Claims{"nonce": "another"}, "could not be confirmed"},
		{idptest.Claims{"nonce": nil}, "could not be confirmed"},
		{idptest.Claims{"aud": "wiki"}, "could not be confirmed"},
		{idptest.Claims{"azp": "wiki"}, "could not be confirmed"},
		{idptest.Claims{"iss": "https://other.example"}, "could not be confirmed"},
		{idptest.Claims{"exp": time.Now().Unix() - 5}, "could not be confirmed"},
		{idptest.Claims{"sub": "bob"}, "could not be confirmed"}, // The UserInfo is about another.
	} {
		browser, back := c.begin(bad.claims)
		refused(browser.get(back), bad.text)
	}
	stranger, _ := c.begin(nil)
	browser, back := c.begin(nil)
	refused(stranger.get(back), "not started in this browser")
	refused(user{t: t, url: c.URL}.get(back), "not started in this browser")
	refused(browser.get(back+"&error=access_denied"), "access_denied")
	c.ahead.Store(int64(sso.AttemptLifetime))
	refused(browser.get(back), "took too long")
}

func TestEndingSessionsEndsASignInThatIsUnderWay(t *testing.T) {
	c := newCompany(t)
	end := func(name string) {
		c.Admin.Do("POST", "/admin/sessions/end", api.EndSessions{Name: name}).Want(http.StatusNoContent)
	}
	browser, back := c.begin(nil)
	end("sso:Ada@example.com")
	browser.get(back).want(http.StatusForbidden, "ended your sessions")

	browser, back = c.begin(nil)
	end("sso:bob@example.com")
	if !c.browserAfter(browser.get(back), "verifierd_session").isSignedIn() {
		t.Error("a later sign-in does not work")
	}
}

func TestAPersonsSessionCannotBeForgedInTheDatabase(t *testing.T) {
	c := newCompany(t)
	responder, admin := c.signOn(idptest.Claims{"groups": "on-call"}), c.signOn(nil)
	responder.get("/console/tokens").want(http.StatusForbidden)
	own, wanted := strings.Split(responder.cookie, "."), strings.Split(admin.cookie, ".")
	secret := wanted[1] + "." + own[2]
	must.Get(c.API.Reads.Exec(t.Context(), "INSERT INTO console_sessions SELECT token_id, sha256($1), expires_at, mac FROM console_sessions LIMIT 1", []byte(secret)))
	if (user{t: t, url: c.URL, cookie: own[0] + "." + secret}).isSignedIn() {
		t.Error("a forged session works")
	}
	must.Get(c.API.Reads.Exec(t.Context(), "UPDATE console_sessions SET expires_at = expires_at + interval '1 day'"))
	if admin.isSignedIn() || c.API.Translog.Keyring.Alarm.Count(rowauth.Session) != 1 {
		t.Error("a prolonged session works, or raises no alarm")
	}
}

func TestTokenSignInCanBeTurnedOff(t *testing.T) {
	c := newCompany(t)
	earlier := signedIn(t, c.Admin)
	strict := c.Another(func(config *server.Config) {
		config.SSO = signOnConfig(c.provider.URL, "https://verifierd.example")
		config.SSO.TokenSignIn = new(false)
	})
	stranger := user{t: t, url: strict.URL}
	stranger.get("/console/sign-in").want(http.StatusOK, "single sign-on").lacks("API token")
	stranger.post("/console/sign-in", "token", c.Admin.Token).want(http.StatusForbidden, "takes no tokens")
	if !earlier.isSignedIn() || earlier.at(strict).isSignedIn() {
		t.Error("a token's session does not follow the setting")
	}
	c.Admin.At(strict.URL).Do("GET", "/admin/keys", nil).Want(http.StatusOK)
}

func TestAProviderThatIsDownLeavesTokenSignIn(t *testing.T) {
	c := newCompany(t)
	c.provider.Handle("/keys", http.NotFound)
	user{t: t, url: c.URL}.get("/console/sso/start").want(http.StatusServiceUnavailable, "could not be fetched", "API token")
	signedIn(t, c.Admin)
}

func TestARegistrarIsOfferedOnlyPagesThatItMayOpen(t *testing.T) {
	c := newCompany(t)
	c.Admin.Pin("acme")
	registrar := c.signOn(idptest.Claims{"groups": nil, "realm": idptest.Claims{"roles": []string{"keys"}}})
	seen := map[string]bool{}
	for queue := []string{registrar.get("/console").location()}; len(queue) > 0; queue = queue[1:] {
		if address := queue[0]; !seen[address] && strings.HasPrefix(address, "/console/") {
			seen[address] = true
			queue = append(queue, registrar.get(address).want(http.StatusOK).lacks("could not be counted", "/console/search").attributes("href")...)
		}
	}
	for address := range seen {
		if strings.HasSuffix(address, "/revoke") {
			registrar.post(address, "reason", "leaked").location()
			return
		}
	}
	t.Errorf("no link leads to a revocation: %v", seen)
}
