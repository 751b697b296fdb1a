//go:build browser

package console_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// balance sends each page and form to the next replica, over plain HTTP.
func balance(replicas ...*servertest.Server) *httputil.ReverseProxy {
	var turn atomic.Int64
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if !strings.Contains(r.In.URL.Path, "/static/") {
			turn.Add(1)
		}
		r.SetURL(must.Get(url.Parse(replicas[int(turn.Load())%len(replicas)].URL)))
		r.Out.Host = r.In.Host
	}}
}

func TestBrowserKeepsASessionAndADoubleClickAcrossReplicasBehindTLS(t *testing.T) {
	first := servertest.Start(t)
	proxy := balance(first, first.Another())
	// The first copy of the form is acted on, but its answer is held back until the second click.
	var copies atomic.Int64
	acted := make(chan struct{})
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.URL.Path == "/console/tokens" && copies.Add(1) == 1 {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			close(acted)
			<-r.Context().Done()
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	b := openTab(t, first.URL)
	must.Get(chromedp.Call(b.ctx, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true}))
	// A browser would send a Secure cookie to 127.0.0.1 even without TLS, so the test needs a name.
	b.url = strings.Replace(front.URL, "127.0.0.1", testHost, 1)
	b.signIn(first.Admin, "/console/tokens")
	b.unfold("Create a token")
	b.fill("name", "shipping")
	b.tabTo("Create token")
	center := evaluate[[]float64](b, `(r => [r.x + r.width / 2, r.y + r.height / 2])(document.activeElement.getBoundingClientRect())`)
	run(b, chromedp.MouseClickXY(center[0], center[1]))
	<-acted
	b.load(chromedp.MouseClickXY(center[0], center[1]))
	secret := tokenSecret.FindString(b.text())
	signedIn(t, &servertest.Caller{URL: first.URL, Token: secret})
	b.look("token-created")
	b.load(chromedp.Reload())
	if made := tokensNamed(first.Admin, "shipping"); made != 1 || copies.Load() != 2 || strings.Contains(b.text(), secret) {
		t.Errorf("%d copies made %d tokens, and a reload shows %s", copies.Load(), made, b.text())
	}

	b.load(chromedp.Navigate(strings.Replace(first.URL, "127.0.0.1", testHost, 1) + "/console/tokens"))
	b.shows("API token")
	b.visit("/console/tokens")
	b.follow("Sign out")
	for range 2 {
		b.visit("/console/tokens")
		b.shows("API token")
	}
}

func TestBrowserSavesNoExportThatTheDatabaseCutShort(t *testing.T) {
	wire := faulttest.NewWire(t, faulttest.StartPostgres(t).Address)
	s := newScene(t, func(c *server.Config) { c.DatabaseURL = faulttest.URL(wire.Address) })
	replayed := JSON(s.invoice.Request())
	var filling sync.WaitGroup
	for range 10 {
		filling.Go(func() {
			for range api.MaxPageSize / 10 { // With the scene's own, these need a second page.
				user{t: t, url: s.URL}.do("POST", "/verify", replayed, "Authorization", "Bearer "+s.billing.Token, "Content-Type", "application/json")
			}
		})
	}
	filling.Wait()
	handler := s.NewHTTPServer().Handler
	repairs := make(chan func(), 1)
	cut := sync.OnceFunc(func() { repairs <- wire.Cut() })
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/console/export" {
			w = &watchedWriter{ResponseWriter: w, onWrite: cut}
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)

	b, downloads := openTab(t, front.URL), t.TempDir()
	must.Get(chromedp.Call(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads, EventsEnabled: new(true)}))
	b.signIn(s.responder, "/console/search")
	ended := func(e browser.EventDownloadProgress) bool { return e.State != "inProgress" }
	download := func() string {
		return string(run(b, chromedp.WaitEvent(browser.DownloadProgress, ended, chromedp.Click(chromedp.CSS(`a[href*="format=csv"]`)))).State)
	}
	saved := filepath.Join(downloads, "verdicts.csv")
	state := download()
	if _, err := os.Stat(saved); state != "canceled" || err == nil {
		t.Errorf("the download is %s, and looking for its file gives %v", state, err)
	}
	if status := b.visit("/console/export?format=csv"); status != http.StatusServiceUnavailable {
		t.Errorf("with no database, an export gives %d", status)
	}
	b.shows("Wait a moment and reload")

	(<-repairs)()
	for b.visit("/console/search") != http.StatusOK {
		run(b, chromedp.Sleep(50*time.Millisecond))
	}
	state = download()
	if lines := bytes.Count(must.Get(os.ReadFile(saved)), []byte("\n")); state != "completed" || lines != api.MaxPageSize+3 {
		t.Errorf("the download is %s, with %d lines", state, lines)
	}
}

// A watchedWriter calls a function after each write of a response's body.
type watchedWriter struct {
	http.ResponseWriter
	onWrite func()
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	defer w.onWrite()
	return w.ResponseWriter.Write(data)
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
