//go:build browser

package console_test

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"golang.org/x/text/encoding/unicode"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// fill tabs to a field, and types into it.
func (b *tab) fill(field, text string) {
	b.t.Helper()
	b.tabTo(field)
	run(b, chromedp.KeyEvent(text))
}

func (b *tab) unfold(summary string) {
	b.t.Helper()
	b.tabTo(summary)
	run(b, chromedp.KeyEvent(kb.Enter))
}

func (b *tab) value(field string) string {
	return evaluate[string](b, `document.querySelector("main [name=%s]").value`, field)
}

// back goes back one page, and waits until that shows a text. A page that comes from the
// browser's memory has no response to wait for.
func (b *tab) back(text string) {
	b.t.Helper()
	evaluate[bool](b, `history.back(), true`)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if shown, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](fmt.Sprintf(`document.readyState == "complete" && document.body.innerText.includes(%q)`, text))); shown {
			return
		}
		if time.Now().After(deadline) {
			b.shows(text)
		}
	}
}

// look checks that the page fits a wide and a narrow window, and labels its fields.
func (b *tab) look(name string) {
	b.t.Helper()
	for _, width := range []int64{375, 1280} {
		run(b, chromedp.EmulateViewport(width, 600))
		if evaluate[bool](b, `document.documentElement.scrollWidth > innerWidth`) {
			b.t.Errorf("%s is wider than %d pixels", name, width)
		}
		b.photograph(fmt.Sprint(name, "-", width))
	}
	if !evaluate[bool](b, `document.querySelectorAll("h1").length == 1 && [...document.querySelectorAll("input:not([type=hidden]), select, textarea")].every(e => e.labels.length || e.ariaLabel)`) {
		b.t.Errorf("%s lacks a heading or a label", name)
	}
}

func TestBrowserAdministersByKeyboardAlone(t *testing.T) {
	s := newScene(t)
	b, key := openTab(t, s.URL), s.NewKey("acme")
	b.signIn(s.Admin, "/console/keys")
	b.unfold("Pin a key")
	b.fill("deployer", "Acme")
	b.fill("public_key", key.PublicKey.String())
	b.follow("Pin key")
	b.shows("Create the deployer Acme?")
	b.look("confirm-deployer")
	b.follow("Go back")
	if b.value("public_key") != key.PublicKey.String() {
		t.Error("going back cleared the form")
	}
	b.follow("Pin key")
	b.follow("Pin it for acme instead")
	b.shows("Pinned this key for acme.", "What it signs verifies")
	if s.API.Registry.Cached().HasDeployer("Acme") {
		t.Error("Acme was created")
	}

	b.follow("Retire…")
	b.fill("retire_at", "2020-01-02T09:00:00Z")
	b.enter()
	b.shows("since 2020-01-02 09:00:00 UTC will be rejected")
	b.follow("Retire it in the past")
	b.shows("– retired", "It cannot sign")
	b.look("key-retired")

	b.visit("/console/deployer?name=globex")
	b.unfold("Pin a key")
	b.look("deployer-pin")
	b.fill("public_key", s.NewKey("globex").PublicKey.String())
	b.follow("Pin key")
	b.shows("Pinned this key for globex.")

	s.Admin.Do("POST", "/admin/tokens", api.CreateToken{Name: "deputy", Role: api.RoleAdmin, ExpiresAt: new(time.Now().Add(time.Hour))}).Want(201)
	b.visit("/console/tokens")
	evaluate[bool](b, `[...document.querySelectorAll("tr")].find(row => row.innerText.includes("yours")).querySelector("summary").focus(), true`)
	b.unfold("Delete…")
	b.follow("Delete for good")
	b.shows("You are signed in with this token", "last admin token that never expires")
	b.look("confirm-deletion")
	b.follow("Delete it anyway")
	b.shows("Deleted the token", "Sign in")
	s.Admin.Do("GET", "/admin/tokens", nil).Want(401)
}

func TestBrowserComparesARejectedRunAndPagesATimeline(t *testing.T) {
	s := newScene(t)
	s.verify(s.run("monday", "chairs").Request(), "")
	rejected := s.verify(s.run("tuesday", "bolts").Request(Object{"output": "another"}), api.OutputMismatch)
	b := openTab(t, s.URL)
	b.signIn(s.responder, rejected)
	b.shows("verifierd evidence check evidence-" + path.Base(rejected) + ".json")
	b.follow("Compare with another run")
	b.fill("right", "monday")
	b.enter()
	b.shows("only claims", "✕ output_mismatch", "✓ accepted")
	if marked := evaluate[[]string](b, `[...document.querySelectorAll("mark")].map(e => e.innerText)`); fmt.Sprint(marked) != "[bolt chair]" {
		t.Errorf("marks %q", marked)
	}
	b.look("compare-rejected")

	b.visit(s.verify(s.busy().Request(), ""))
	b.shows("steps 44 to 143 of 143", "item 69.")
	b.follow("Earlier steps")
	b.shows("steps 1 to 43 of 143", "item 0.")
	b.follow("Later steps")
	b.shows("steps 44 to 143 of 143")
	b.visit(s.verify(s.teamwork(), ""))
	b.shows("takes over from", "list price")
	b.look("teamwork")
}

func TestBrowserInspectsAnUploadAndTypedTextAndSurvivesBack(t *testing.T) {
	s := newScene(t)
	leaf := s.extend(s.order, s.globex, Releasing("\ntwo\nlines"))
	b, file := openTab(t, s.URL), filepath.Join(t.TempDir(), "bundle.json")
	upload := func(r *Receipt, encoding *unicode.Endianness) {
		text := JSON(Object{"chain": r.Chain()})
		if encoding != nil {
			text = must.Get(unicode.UTF16(*encoding, unicode.UseBOM).NewEncoder().Bytes(text))
		}
		must.Do(os.WriteFile(file, text, 0o600))
		run(b, chromedp.SetUploadFiles(chromedp.CSS("[name=bundle_file]"), []string{file}))
	}
	submit := func() { b.load(chromedp.Click(chromedp.CSS("#inspect button.primary"))) }
	b.signIn(s.responder, "/console/inspect")
	upload(leaf, new(unicode.LittleEndian))
	b.fill("output_text", "\rtwo\rlines")
	submit()
	b.shows("✓ Valid")
	b.look("inspect-typed")
	b.follow(s.globex.KeyID.String())
	b.back("✓ Valid")
	submit()
	b.shows("✓ Valid")

	upload(s.busy(), nil)
	submit()
	b.shows("Not valid")
	b.follow("Earlier steps")
	b.shows("steps 1 to 43 of 143")
}

func TestBrowserForgetsAnInspectionAtSignOut(t *testing.T) {
	s := newScene(t)
	b := openTab(t, s.URL)
	b.signIn(s.responder, "/console")
	b.inspect(s.order.Request())
	b.follow(s.globex.KeyID.String())
	b.back("✓ Valid")
	b.follow("Sign out")
	b.back("ERR_CACHE_MISS")
}

func tokensNamed(admin *servertest.Caller, name string) (count int) {
	for _, token := range servertest.Decode[api.Page[api.Token]](admin.Do("GET", "/admin/tokens", nil), 200).Items {
		if token.Name == name {
			count++
		}
	}
	return count
}
