//go:build browser

package console_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func (b *tab) setField(name, value string) {
	b.t.Helper()
	evaluate[string](b, `document.querySelector("main [name=%s]").value = %s`, name, must.Get(json.Marshal(value)))
}

func (b *tab) wantField(name, want string) {
	b.t.Helper()
	if got := evaluate[string](b, `(e => e.checkVisibility() ? e.value : "(hidden)")(document.querySelector("main [name=%s]"))`, name); got != want {
		b.t.Errorf("the field %s holds %q, want %q", name, got, want)
	}
}

func TestBrowserTakesAConsumerFromNoPolicyToEnforcement(t *testing.T) {
	s := newScene(t)
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console/consumers")
	b.shows("billing ⚠ no policy")
	b.follow("billing")
	b.shows("No policy applies to it")
	b.look("consumer-without-policy")
	b.follow("Write a policy")

	const draft = "\nname: billing\nconsumers: [billing]\nmode: monitor\nrules:\n  - name: not-initech\n    cel: leaf.%s != 'initech'\n"
	b.setField("policy", fmt.Sprintf(draft, "deployr"))
	for _, button := range []string{"Save", "Backtest"} {
		b.follow(button)
		b.shows("The policy is not valid", "deployr")
		b.wantField("policy", fmt.Sprintf(draft, "deployr"))
	}
	b.look("policy-editor-error")
	b.setField("policy", fmt.Sprintf(draft, "deployer"))
	b.setField("since", "lately")
	b.follow("Backtest")
	b.shows("is not a time")
	b.wantField("since", "lately")
	b.setField("since", "2h ")
	b.tabTo("since")
	b.enter()
	b.shows("would have denied 1 of 1 accept", "not-initech 1", "initech 1")
	b.look("policy-editor-backtest")
	s.Admin.Do("GET", "/admin/policies/billing", nil).Want(404)

	b.follow("Save")
	b.shows("only monitored", "No verdict has failed it")
	invoice := func() Object { return s.Sign(s.initech, s.order, receipt.SignedDAG).Request() }
	s.verify(invoice(), "")
	b.visit("/console/policy?name=billing")
	b.shows("1 verdict failed it, and would have been rejected", "not-initech 1", "billing 1")
	b.look("policy")
	b.follow("Enforce it now")
	b.shows("is now enforced")
	s.verify(invoice(), api.PolicyDenied)
	b.visit("/console/policies")
	b.shows("billing ✓ enforced billing")
	b.look("policies")

	s.Admin.Enrol("shipping", api.RoleConsumer)
	b.visit("/console/consumers")
	b.shows("billing ✓ enforced", "shipping ⚠ no policy")
	b.look("consumers")
}

func TestBrowserDoesNotOverwriteAPolicyThatChangedMeanwhile(t *testing.T) {
	s := newScene(t)
	theirs := func(depth int) {
		s.Admin.Do("PUT", "/admin/policies/p", api.Policy{AllConsumers: true, Mode: api.PolicyMonitor, Expect: &api.Expect{MaxDepth: &depth}})
	}
	wantStored := func(depth int) {
		t.Helper()
		if got := servertest.Decode[api.Policy](s.Admin.Do("GET", "/admin/policies/p", nil), 200); *got.Expect.MaxDepth != depth || got.Mode != api.PolicyMonitor {
			t.Errorf("the policy has depth %d in %s mode, want %d", *got.Expect.MaxDepth, got.Mode, depth)
		}
	}
	theirs(1)
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console/policy?name=p")
	theirs(2)
	b.follow("Enforce it now")
	b.shows("was changed by admin after you opened it", "max_depth: 2")
	wantStored(2)

	b.follow("Edit or backtest")
	const mine = "name: p\nconsumers: [biling]\nmode: monitor\nexpect: {max_depth: 9}\n"
	b.setField("policy", mine)
	b.follow("Save")
	b.shows("No token or binding can verify as “biling”")
	theirs(3)
	b.follow("Save anyway")
	b.shows("Someone else has changed this policy", "max_depth: 3")
	b.wantField("policy", mine)
	b.look("policy-editor-conflict")
	wantStored(3)

	b.setField("policy", strings.Replace(mine, "biling", "billing", 1))
	b.follow("Backtest")
	theirs(4)
	b.follow("Replace their version")
	b.shows("max_depth: 4")
	wantStored(4)
	b.follow("Replace their version")
	wantStored(9)
}

func TestBrowserApprovesAPublishedKey(t *testing.T) {
	_, private, _ := ed25519.GenerateKey(nil)
	set := keyset.Set{Keys: []keyset.Key{{Public: keyset.PublicKeyOf(private)}}}
	id := keyset.IDOf(set.Keys[0].Public).String()
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/umbrella" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(must.Get(set.Marshal()))
	}))
	defer host.Close()
	s := newScene(t, func(c *server.Config) {
		c.KeySets.RootCAs = x509.NewCertPool()
		c.KeySets.RootCAs.AddCert(host.Certificate())
	})
	for _, deployer := range []string{"umbrella", "hooli"} {
		s.Admin.Do("PATCH", "/admin/deployers/"+deployer, api.PatchDeployer{KeySetURL: new(host.URL + "/" + deployer)}).Want(200)
		s.Admin.Do("POST", "/admin/key-sets/"+deployer+"/sync", nil).Want(200)
	}
	signedIn(t, s.responder).get("/console/approvals").want(200, "umbrella").lacks(id, "Approve")

	b := openTab(t, s.URL)
	registrar := s.Admin.Enrol("onboarding", api.RoleRegistrar)
	signedIn(t, registrar).get("/console/keys?status=awaiting_approval").want(200, "1 found", id[:4]+"…", "umbrella").lacks(id)
	b.signIn(registrar, "/console/keys")
	b.follow("Awaiting approval")
	b.shows("umbrella "+id[:4]+"…", "Key sets that need attention hooli", "404")
	b.follow("Approve…")
	b.setField("key_id", "0123456789abcdef")
	b.setField("system_id", "writer")
	b.follow("Approve key")
	b.shows("has no key 0123456789abcdef")
	b.wantField("key_id", "0123456789abcdef")
	b.look("approvals")
	b.setField("key_id", id+" ")
	b.follow("Approve key")
	b.shows("was approved", "No key awaits approval")
	if key := servertest.Decode[api.Key](s.Admin.Do("GET", "/admin/keys/"+id, nil), 200); key.Deployer != "umbrella" || *key.SystemID != "writer" {
		t.Errorf("pinned %+v", key)
	}
}

func TestBrowserFollowsARecallToItsDelivery(t *testing.T) {
	var isUp atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !isUp.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer receiver.Close()
	s := newScene(t)
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console/consumer?name=billing")
	b.shows("None of its accepts has been recalled")
	b.follow("Create a webhook")
	b.setField("url", "recalls")
	b.tabTo("event")
	run(b, chromedp.KeyEvent(" "))
	b.follow("Create webhook")
	b.shows("That did not work")
	b.wantField("url", "recalls")
	b.look("webhooks-error")
	b.setField("url", receiver.URL)
	b.follow("Create webhook")
	b.shows("whsec_", "For billing", "Events verdicts.recalled", "No deliveries")
	page := strings.TrimPrefix(run(b, chromedp.Location()), s.URL)
	await := func(text string) {
		for b.visit(page); !strings.Contains(b.text(), text); b.visit(page) {
			run(b, chromedp.Sleep(100*time.Millisecond))
		}
	}

	s.Admin.Do("POST", "/admin/keys/"+s.initech.KeyID.String()+"/revoke", Object{"reason": "stolen"}).Want(200)
	await("502")
	b.look("webhook")
	isUp.Store(true)
	b.follow("Send again")
	b.shows("will be sent again")
	await("✓ delivered")
	b.follow("failed")
	b.shows("No failed deliveries")
	b.visit("/console/webhooks")
	b.look("webhooks")

	b.follow("billing")
	b.shows(s.initech.KeyID.String()+" of initech: stolen", s.accepted[len(s.accepted)-6:], receiver.URL)
	b.look("consumer")
	b.follow("List them all")
	b.shows("✓ accepted billing")
}

func TestBrowserShowsHostileNamesAsTextOnTheConsumersPages(t *testing.T) {
	s := newScene(t)
	s.Admin.Enrol(hostile, api.RoleConsumer)
	policy := api.Policy{Consumers: []string{hostile}, Mode: api.PolicyMonitor, Expect: &api.Expect{Deployer: new(hostile)}}
	s.Admin.Do("PUT", "/admin/policies/p", policy).Want(201)
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console/consumers")
	for _, page := range []string{"/console/consumers", "/console/consumer?name=" + url.QueryEscape(hostile), "/console/policies", "/console/policy?name=p"} {
		b.visit(page)
		b.shows(spelt)
		b.look("hostile-" + strings.TrimPrefix(must.Get(url.Parse(page)).Path, "/console/"))
	}
	b.follow("Edit or backtest")
	b.follow("Save")
	b.shows("the policy is like that already") // so the editor gave back every character
}
