package guard_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server/guard"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
	"github.com/verifierd/verifierd/receipt"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

// A world is a verifier that pins acme, and a service that records what it is sent.
type world struct {
	t        testing.TB
	server   *servertest.Server
	token    string
	verifier *client.Client
	acme     *attest.Signer
	service  *httptest.Server

	mu       sync.Mutex
	received []received
}

type received struct {
	line, host, body string
	header           http.Header
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, server: servertest.Start(t)}
	w.acme = w.server.Admin.Pin("acme")
	w.token = w.server.Admin.Enrol("payments", api.RoleConsumer).Token
	w.verifier = must.Get(client.New(w.server.URL, w.token, client.WithAttempts(1)))
	w.service = httptest.NewServer(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.mu.Lock()
		w.received = append(w.received, received{r.Method + " " + r.RequestURI, r.Host, string(body), r.Header})
		w.mu.Unlock()
		switch r.URL.Path {
		case "/crash":
			panic(http.ErrAbortHandler)
		case "/hang":
			<-r.Context().Done()
		}
		to.Header().Set(guard.VerdictHeader, "the service's")
		_, _ = io.WriteString(to, "done")
	}))
	t.Cleanup(w.service.Close)
	return w
}

// take returns what the service has received since the last call.
func (w *world) take() []received {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.received
	w.received = nil
	return taken
}

type running struct {
	*world
	guard   *guard.Guard
	address string
	// dial, if set, connects to a proxy in front of the guard.
	dial func() (net.Conn, error)
}

func (w *world) start(config string, edits ...func(*guard.Options)) running {
	options := guard.Options{
		Config:   must.Get(yamlfile.Parse[guard.Config]([]byte(config))),
		Verifier: w.verifier,
		Upstream: w.service.URL,
		Log:      slog.New(slog.DiscardHandler),
	}
	for _, edit := range edits {
		edit(&options)
	}
	handler := must.Get(guard.New(options))
	server := httptest.NewServer(handler)
	w.t.Cleanup(server.Close)
	return running{world: w, guard: handler, address: server.Listener.Addr().String()}
}

// message signs an output. line is the request to sign, such as "POST /", or empty for none.
func (w *world) message(line, output string) string {
	return messageOf(w.acme, attest.Statement{System: "desk"}, line, output)
}

func messageOf(signer *attest.Signer, statement attest.Statement, line, output string) string {
	statement.Output = []byte(output)
	if method, target, ok := strings.Cut(line, " "); ok {
		request := receipt.HTTPRequest{Method: method, Target: target, ContentType: "application/json"}
		statement.Attributes = must.Get(request.AddTo(nil))
	}
	chain := must.Get(signer.Sign(context.Background(), statement))
	return fmt.Sprintf(`{"bundle": %s, "output": %q}`, must.Get(chain.MarshalJSON()), output)
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send writes the request itself, since an HTTP client would tidy its target and headers.
func (g running) send(line, body string, headers ...string) reply {
	if g.dial == nil {
		g.dial = func() (net.Conn, error) { return net.Dial("tcp", g.address) }
	}
	conn := must.Get(g.dial())
	defer conn.Close()
	headers = append(headers, "Host: sender.example", fmt.Sprint("Content-Length: ", len(body)))
	fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n%s", line, strings.Join(headers, "\r\n"), body)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must.Do(err)
	defer response.Body.Close()
	return reply{response.StatusCode, response.Header, string(must.Get(io.ReadAll(response.Body)))}
}

func (g running) wantRefused(line, body string, status int, detail string) {
	g.t.Helper()
	got := g.send(line, body)
	if acted := g.take(); got.status != status || !strings.Contains(got.body, detail) || len(acted) > 0 {
		g.t.Errorf("%s got %d %s, and the service got %v; want %d %s", line, got.status, got.body, acted, status, detail)
	}
}

func (g running) wantForwarded(line, body string, headers ...string) (received, reply) {
	g.t.Helper()
	got := g.send(line, body, headers...)
	acted := g.take()
	if got.status != http.StatusOK || got.body != "done" || len(acted) != 1 {
		g.t.Fatalf("%s got %d %s, and the service got %v", line, got.status, got.body, acted)
	}
	return acted[0], got
}
