//go:build browser

package console_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/receipt"
)

// submitText replaces the text of the first field with this name in the page's body, and presses Enter.
func (b *tab) submitText(name, text string) {
	b.t.Helper()
	evaluate[bool](b, `(e => (e.closest("details")?.setAttribute("open", ""), e.value = "", e.focus(), true))(document.querySelector('main [name=%q]'))`, name)
	run(b, chromedp.KeyEvent(text))
	b.enter()
}

func (b *tab) photographBothWidths(name string) {
	for _, width := range []int64{375, 1280} {
		run(b, chromedp.EmulateViewport(width, 600))
		if evaluate[bool](b, `document.documentElement.scrollWidth > innerWidth`) {
			b.t.Errorf("%s is wider than %d pixels", name, width)
		}
		b.photograph(fmt.Sprint(name, "-", width))
	}
}

func TestBrowserFindsKeysDeployersTokensAndChanges(t *testing.T) {
	s := newScene(t)
	key := s.globex.KeyID.String()
	s.Admin.Do("POST", "/admin/keys/"+key+"/revoke", Object{"reason": "found in a paste"}).Want(200)
	s.Admin.Do("PATCH", "/admin/deployers/acme", Object{"may_root": false, "reason": "a subcontractor"}).Want(200)
	b := openTab(t, s.URL)
	b.signIn(s.Admin, "/console/keys")
	for _, text := range []string{"LOBE", key[:8], s.globex.PublicKey.String()} {
		b.submitText("q", text)
		b.shows("1 found", key)
	}
	b.photographBothWidths("find-keys")
	b.visit("/console/keys?status=revoked")
	b.shows("1 found", key)
	b.visit("/console/keys/" + key)
	b.shows("History", "admin key revoked", "found in a paste", "status: active → revoked")
	b.photographBothWidths("find-key")
	b.visit("/console/deployers?sort=name")
	b.shows("acme ✓ active required no globex")
	b.visit("/console/tokens")
	b.submitText("q", "BILL")
	b.shows("1 found", "billing")
	b.visit("/console/changes")
	b.submitText("subject", "acme")
	b.shows("may root: true → false", "a subcontractor")
	if strings.Contains(b.text(), "found in a paste") {
		t.Error("another subject's change is listed")
	}
	b.photographBothWidths("find-changes")
	b.visit("/console/search?q=bil")
	b.shows("1 token")
}

func TestBrowserFindsTheFailedDeployerAndAFile(t *testing.T) {
	s := newScene(t)
	middle := s.Sign(s.NewKey("stranger"), s.order, receipt.SignedDAG)
	for range pageRows*2 + 1 {
		s.verify(s.Sign(s.initech, middle, receipt.SignedDAG).Request(), api.KeyUnknown)
	}
	b := openTab(t, s.URL)
	b.signIn(s.responder, "/console")
	b.shows("stranger claimed 101")
	b.photographBothWidths("find-overview")
	b.follow("stranger")
	b.shows("101 verdicts")
	older := func() { b.load(chromedp.Click(chromedp.CSS("a[rel=next]"))) }
	older()
	second := run(b, chromedp.Location())
	older()
	b.follow("Newer")
	if back := run(b, chromedp.Location()); back != second {
		t.Errorf("Newer leads to %s, want %s", back, second)
	}
	b.submitText("q", "order-7") // The filter and the cursor must not carry over.
	b.shows("1 verdict")

	b.submitText("since", "soon")
	b.shows("is not a time")
	if !evaluate[bool](b, `(e => e.value == "soon" && e.checkVisibility())(document.querySelector("[name=since]"))`) {
		t.Error("the error closed or cleared the form")
	}
	for _, since := range []string{"2h", "2020-01-02 ", "2020-01-02 09:00:00"} {
		b.submitText("since", since)
		b.shows("1 verdict")
	}

	// The invoice is billing's output, and a reference of what shipping accepts.
	s.billing = s.Admin.Enrol("shipping", api.RoleConsumer)
	citing := All(Call("1", "allow"), Set("event.references", []Object{{"sha256": Sum(s.invoice.Output), "label": "invoice"}}))
	s.verify(s.extend(s.order, s.globex, Input(), citing, Result("1"), Answer(1)).Request(), "")
	file := filepath.Join(t.TempDir(), "invoice.txt")
	if err := os.WriteFile(file, []byte(s.invoice.Output), 0o600); err != nil {
		t.Fatal(err)
	}
	run(b, chromedp.Click(chromedp.CSS("details + details summary")))
	run(b, chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{file}))
	b.follow("Find the file")
	b.shows("2 verdicts", "2 consumers", "billing", "shipping")
	for _, text := range []string{"sha256:" + Sum(s.invoice.Output), Sum(s.invoice.Output) + "  invoice.txt"} {
		b.visit("/console/search?q=" + url.QueryEscape(text))
		b.shows("2 verdicts", "2 consumers")
	}
	b.visit("/console/search?q=initech&until=" + url.QueryEscape("in 1h") + "&reason=cosignature_required")
	b.shows("1 deployer", "1 key", "1 verdict")
	b.photographBothWidths("find-search")
}

const pageRows = 50
