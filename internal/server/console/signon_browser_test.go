//go:build browser

package console_test

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth/sso"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// startProvider runs npm's oidc-provider, and returns its issuer.
func startProvider(t *testing.T, redirectURI string) string {
	cmd := exec.CommandContext(t.Context(), "node", "testdata/provider/provider.js", redirectURI)
	cmd.Stderr = t.Output()
	output := bufio.NewScanner(must.Get(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatalf("this test needs Node.js: %v", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for output.Scan() {
		if issuer, found := strings.CutPrefix(output.Text(), "issuer "); found {
			return issuer
		}
	}
	t.Fatal("the provider did not start: make test-browser installs it")
	return ""
}

func (b *tab) signOn(login, path string) {
	b.t.Helper()
	b.visit(path)
	b.follow("Sign in with single sign-on")
	evaluate[bool](b, `(f => (f.login.value = %q, f.password.value = "any", true))(document.forms[0])`, login)
	b.load(chromedp.Click("button[type=submit]"))
	b.shows("Authorize")
	b.load(chromedp.Click("button[type=submit]"))
}

func TestBrowserSignsOnAtAnIndependentProvider(t *testing.T) {
	// Requests take turns between two replicas, as behind a load balancer.
	var (
		replicas [2]*servertest.Server
		requests atomic.Int64
	)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replicas[requests.Add(1)%2].Handler.ServeHTTP(w, r)
	}))
	address := "http://" + front.Listener.Addr().String()
	config := signOnConfig(startProvider(t, address+sso.CallbackPath), address)
	config.ClientSecretFile = filepath.Join(t.TempDir(), "secret")
	config.TokenSignIn = new(false)
	must.Do(os.WriteFile(config.ClientSecretFile, []byte("a secret for this test\n"), 0o600))
	replicas[0] = servertest.Start(t, func(c *server.Config) { c.SSO = config })
	replicas[1] = replicas[0].Another()
	front.Start()
	t.Cleanup(front.Close)
	admin := replicas[0].Admin
	key := admin.Pin("acme").KeyID().String()

	b := openTab(t, address)
	b.signOn("ada+security", "/console/keys/"+key)
	b.shows("sso:ada+security@example.com (admin)", key)
	b.follow("Revoke…")
	b.tabTo("reason")
	run(b, chromedp.KeyEvent("found in a paste"))
	b.follow("Revoke for good")
	events := servertest.Decode[api.Page[api.Event]](admin.Do("GET", "/admin/events?action=key_revoked", nil), http.StatusOK).Items
	if len(events) != 1 || events[0].Actor != "sso:ada+security@example.com" {
		t.Errorf("recorded %+v", events)
	}
	b.follow("Sign out")
	b.visit("/console/keys")
	b.shows("Sign in with single sign-on")

	outsider := openTab(t, address)
	outsider.signOn("bob+sales", "/console/keys")
	outsider.shows("none of your groups or claims has a role")
	outsider.visit("/console/keys")
	outsider.shows("Sign in with single sign-on")
}
