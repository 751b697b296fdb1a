//go:build browser

package console_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// testHost is a name that the browser resolves to 127.0.0.1.
const testHost = "console.test"

// A tab is a page in a Chromium of its own.
type tab struct {
	t   *testing.T
	ctx context.Context
	url string
}

func openTab(t *testing.T, url string) *tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("these tests need Chromium: %v", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.StartTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("host-resolver-rules", "MAP "+testHost+" 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root, it starts in no other way
	)...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &tab{t, ctx, url}
	b.load(chromedp.Navigate(url + "/console"))
	must.Get(chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})) // a headless window has none
	return b
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

func evaluate[T any](b *tab, format string, args ...any) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
}

// load does something that loads a page, and returns that page's status.
func (b *tab) load(action chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return int(response.Status)
}

func (b *tab) visit(path string) int { return b.load(chromedp.Navigate(b.url + path)) }

// signIn opens a page, which must ask for a token.
func (b *tab) signIn(caller *servertest.Caller, path string) {
	b.t.Helper()
	b.visit(path)
	b.tabTo("token")
	run(b, chromedp.KeyEvent(caller.Token))
	b.enter()
}

func (b *tab) enter() { b.load(chromedp.KeyEvent(kb.Enter)) }

// tabTo presses Tab until the focus is on a field with this name, or a control that has this text. The focus must show.
func (b *tab) tabTo(label string) {
	b.t.Helper()
	for range 150 {
		if evaluate[bool](b, `(e => e.matches("a, button, summary") ? e.textContent.includes(%[1]q) : e.name == %[1]q)(document.activeElement)`, label) {
			if evaluate[string](b, `getComputedStyle(document.activeElement).outlineStyle`) == "none" {
				b.t.Errorf("the focus does not show on %q", label)
			}
			return
		}
		run(b, chromedp.KeyEvent(kb.Tab))
	}
	b.t.Fatalf("Tab never reaches %q in %s", label, b.text())
}

func (b *tab) follow(label string) {
	b.t.Helper()
	b.tabTo(label)
	b.enter()
}

func (b *tab) text() string {
	return strings.Join(strings.Fields(evaluate[string](b, `document.body.innerText`)), " ")
}

func (b *tab) shows(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		if shown := b.text(); !strings.Contains(shown, text) {
			b.t.Fatalf("the page does not show %q: %s", text, shown)
		}
	}
}
