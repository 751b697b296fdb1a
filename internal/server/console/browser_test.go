//go:build browser

package console_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit/evidence"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

var screenshots = flag.String("screenshots", "", "a directory in which to leave a picture of every page")

func TestBrowserGoesFromARejectionToItsEvidenceByKeyboard(t *testing.T) {
	s := newScene(t)
	b, downloads := openTab(t, s.URL), t.TempDir()
	b.signIn(s.Admin, s.rejected)
	b.shows("Rejected", "The parent never approved this delegation", "only a claim")
	if failing := evaluate[[]string](b, `[...document.querySelectorAll(".failing .agent")].map(e => e.innerText)`); fmt.Sprint(failing) != "[initech / invoicer]" {
		t.Errorf("marks %q as failing", failing)
	}
	b.follow(s.initech.KeyID.String())
	b.shows("1 verdict", "Consumers billing")
	b.follow("Revoke…")
	b.shows("cannot be undone", "1 verdict")
	b.tabTo("reason")
	run(b, chromedp.KeyEvent("found in a paste"))
	b.follow("Revoke for good")
	b.shows("revoked", "found in a paste")
	s.verify(s.invoice.Request(), api.KeyRevoked)

	b.follow("1 verdict")
	b.follow(evaluate[string](b, `document.querySelector("td time").textContent`))
	b.shows("Accepted", "Revoked since")
	must.Get(chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads}))
	b.tabTo("Download evidence")
	run(b, chromedp.KeyEvent("\r"))
	path := filepath.Join(downloads, "evidence-"+filepath.Base(s.accepted)+".json")
	for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
		run(b, chromedp.Sleep(50*time.Millisecond))
	}
	proven, err := must.Get(evidence.Parse(must.Get(os.ReadFile(path)))).Check(s.API.Translog.Key)
	if err != nil || !proven.Verdict.Accepted || proven.Verdict.ID.String() != filepath.Base(s.accepted) {
		t.Errorf("the file proves %+v, %v", proven, err)
	}
}

func TestBrowserRunsNothingFromAReceipt(t *testing.T) {
	s := newScene(t)
	pages, leaf := s.poison()
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console")
	check := func() {
		t.Helper()
		b.shows(spelt)
		if evaluate[bool](b, `"ran" in window || !!document.querySelector("script, [onerror], main img") || /[\u202e\u200b\u3164]/.test(document.body.innerText)`) {
			t.Errorf("%s lets it through", run(b, chromedp.Location()))
		}
	}
	for _, page := range pages {
		b.visit(page)
		check()
	}
	b.visit("/console/receipts/" + leaf.ID)
	b.follow("Show content")
	check()
	b.inspect(leaf.Request())
	check()
	// Were a template ever to slip, the content policy would still hold.
	if evaluate[bool](b, `document.body.append(Object.assign(document.createElement("script"), {text: "window.ran=1"})), "ran" in window`) {
		t.Error("an inline script ran")
	}
}

func (b *tab) inspect(request Object) {
	b.visit("/console/inspect")
	run(b, chromedp.SetValue(chromedp.CSS("textarea"), string(JSON(request))))
	b.load(chromedp.Click(chromedp.CSS("#inspect button.primary")))
}

func TestBrowserKeepsTheOutputFileForASecondInspection(t *testing.T) {
	s := newScene(t)
	b, file := openTab(t, s.URL), filepath.Join(t.TempDir(), "output.txt")
	submit := func() { b.load(chromedp.Click(chromedp.CSS("#inspect button.primary"))) }
	choose := func(content string) {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		run(b, chromedp.SetUploadFiles(chromedp.CSS("input[name=output]"), []string{file}))
		submit()
	}
	b.signIn(s.billing, "/console")
	b.inspect(Object{"chain": s.order.Chain()})
	b.shows("the output was not checked")
	b.photograph("inspect-unchecked")
	choose("forged")
	b.shows("Not valid")
	submit()
	b.shows("Not valid")
	b.photograph("inspect-again")
	choose(s.order.Output)
	b.shows("✓ Valid")
	run(b, chromedp.Click(chromedp.CSS("input[type=checkbox]")))
	submit()
	b.shows("the output was not checked")
}

func TestBrowserOffersEachRoleItsOwn(t *testing.T) {
	s := newScene(t)
	b := openTab(t, s.URL)
	for caller, want := range map[*servertest.Caller]struct {
		menu        string
		key, revoke int
	}{
		s.billing:   {"[Verdicts Inspect]", 403, 403},
		s.responder: {"[Overview Verdicts Keys Deployers Consumers Policies Changes Inspect]", 200, 403},
		s.Admin:     {"[Overview Verdicts Keys Deployers Consumers Policies Webhooks Tokens Changes Inspect]", 200, 200},
	} {
		b.signIn(caller, "/console")
		menu, key := evaluate[[]string](b, `[...document.querySelectorAll("header nav a")].map(a => a.innerText)`), "/console/keys/"+s.acme.KeyID.String()
		if fmt.Sprint(menu) != want.menu || b.visit(key) != want.key || b.visit(key+"/revoke") != want.revoke || evaluate[string](b, `document.cookie`) != "" {
			t.Errorf("%s gets %v and %s", caller.Name, menu, b.text())
		}
		b.follow("Sign out")
	}
}

func TestBrowserCannotBeMadeToPostFromAnotherOrigin(t *testing.T) {
	s := newScene(t)
	// Another port is the same site, so the cookie does go with the form.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<html><form method="post" action="%s/console/deployer?name=acme"><button name="suspended" value="true">Win</button></form>`, s.URL)
	}))
	defer other.Close()
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console")
	b.load(chromedp.Navigate(other.URL))
	b.follow("Win")
	b.shows("another site")
	s.verify(s.order.Request(), "")
}

func TestBrowserFitsEveryPageAndLabelsItsFields(t *testing.T) {
	s := newScene(t)
	chairs, desks := s.trace("chairs"), s.trace("desks")
	s.verify(chairs.Request(Object{"retain": true}), "")
	s.verify(desks.Request(), "")
	s.billing.Do("POST", "/receipts", s.trace("lamps").Request()).Want(http.StatusCreated)
	b, receipt, key := openTab(t, s.URL), "/console/receipts/"+chairs.ID, "/console/keys/"+s.globex.KeyID.String()
	check := b.look
	b.visit("/console")
	check("sign-in")
	b.signIn(s.Admin, "/console")
	for name, path := range map[string]string{
		"overview": "/console", "search": "/console/search?q=globex", "rejected": s.rejected, "join": s.verify(s.join(), ""),
		"long": s.verify(s.long(1000, false).Request(), ""), "receipt": receipt, "compare": "/console/compare?left=" + chairs.ID + "&right=" + desks.ID,
		"keys": "/console/keys", "key": key, "revoke": key + "/revoke", "retire": key + "/retire", "deployers": "/console/deployers",
		"deployer": "/console/deployer?name=globex", "deposits": "/console/deposits", "tokens": "/console/tokens", "changes": "/console/changes", "error": "/console/keys/0000000000000000",
	} {
		b.visit(path)
		check(name)
	}
	b.visit(receipt)
	b.follow("Show content")
	check("content")
	b.inspect(s.long(60, true).Request())
	check("inspect")
	pages, _ := s.poison()
	for i, page := range pages {
		b.visit(page)
		check(fmt.Sprint("hostile", i))
	}
}

func (b *tab) photograph(name string) {
	if *screenshots == "" {
		return
	}
	for _, scheme := range []string{"light", "dark"} {
		must.Get(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}))
		if err := os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
			b.t.Fatal(err)
		}
	}
}
