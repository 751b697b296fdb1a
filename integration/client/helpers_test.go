// Package client_test tests the Go client against a real server. The tests are here, and
// not beside the client, so that the server's dependencies stay out of its users' go.sum.
package client_test

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A world is a real server that has pinned the deployer acme, and an admin's client of it.
type world struct {
	*client.Client
	t      testing.TB
	server *servertest.Server
	acme   *attest.Signer
}

func newWorld(t testing.TB) *world {
	server := servertest.Start(t)
	w := &world{t: t, server: server, acme: server.Admin.Pin("acme")}
	w.Client = w.clientAt(server.URL)
	return w
}

func (w *world) clientAt(url string, options ...client.Option) *client.Client {
	c := must.Get(client.New(url, w.server.Admin.Token, options...))
	w.t.Cleanup(c.Close)
	return c
}

func (w *world) request(output string) api.Request {
	chain := must.Get(w.acme.Sign(w.t.Context(), attest.Statement{System: "writer", Output: []byte(output)}))
	return client.NewRequest(chain.Bundle(), []byte(output))
}

// A fault stands between a client and the server for one request. pass has the server answer it.
type fault func(w http.ResponseWriter, pass func() *httptest.ResponseRecorder)

// behind returns a client whose first requests each meet a fault, and the count of its requests.
func (w *world) behind(faults []fault, options ...client.Option) (*client.Client, *atomic.Int64) {
	count := new(atomic.Int64)
	proxy := httptest.NewServer(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		n := int(count.Add(1)) - 1
		if n >= len(faults) {
			w.server.Handler.ServeHTTP(to, r)
			return
		}
		faults[n](to, func() *httptest.ResponseRecorder {
			answer := httptest.NewRecorder()
			w.server.Handler.ServeHTTP(answer, r)
			return answer
		})
	}))
	w.t.Cleanup(proxy.Close)
	return w.clientAt(proxy.URL, options...), count
}

func loseAnswer(_ http.ResponseWriter, pass func() *httptest.ResponseRecorder) {
	pass()
	panic(http.ErrAbortHandler)
}

func cutAnswer(w http.ResponseWriter, pass func() *httptest.ResponseRecorder) {
	answer := pass()
	maps.Copy(w.Header(), answer.Header())
	_, _ = w.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

func answerWith(status int, body string, header ...string) fault {
	return func(w http.ResponseWriter, _ func() *httptest.ResponseRecorder) {
		if header != nil {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
}

func reasonOf(err error) api.Reason {
	if rejection, ok := errors.AsType[*client.Rejection](err); ok {
		return rejection.Reason
	}
	return ""
}

func statusOf(err error) int {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Status
	}
	return 0
}
