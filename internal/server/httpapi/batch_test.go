package httpapi_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// open sends the head of a request, and leaves its body to the test.
func (s *site) open(url, path, contentType string, length int) *net.TCPConn {
	conn := must.Get(net.Dial("tcp", strings.TrimPrefix(url, "http://"))).(*net.TCPConn)
	s.t.Cleanup(func() { _ = conn.Close() })
	must.Get(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n", path, s.billing.Token, contentType, length))
	return conn
}

func replyOn(conn net.Conn) *servertest.Reply {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must.Do(err)
	defer response.Body.Close()
	return &servertest.Reply{Status: response.StatusCode, Body: must.Get(io.ReadAll(response.Body))}
}

// announce gets the answer to a body that is promised and never sent.
func (s *site) announce(path, contentType string, length int) *servertest.Reply {
	return replyOn(s.open(s.URL, path, contentType, length))
}

func TestABatchIsDecidedAsIfSentLineByLine(t *testing.T) {
	s := newSite(t)
	leaf, parent := s.leaf(), s.root(Set("max_children", 1))
	first := s.root(Segment("chat", nil, false))
	second, job := s.root(Segment("chat", first, true)), Object{"idempotency_key": "job"}
	lines := []struct {
		request         any
		verify, inspect string
	}{
		{leaf.Request(Object{"output": "other"}), "output_mismatch", "output_mismatch"},
		{leaf.Request(job), "ok", "ok"},
		{`{"bundle":`, "Bad Request", "Bad Request"},
		{leaf.Request(), "nonce_replayed", "ok"},
		{leaf.Request(job), "ok", "ok"},
		{first.Request(byPieces, job), "Conflict", "ok"},
		{"\xff\x00", "Bad Request", "Bad Request"},
		{second.Request(byPieces), "segment_out_of_order", "ok"},
		{first.Request(byPieces), "ok", "ok"},
		{second.Request(byPieces), "ok", "ok"},
		{strings.Repeat("a", api.MaxBodyBytes+1), "Request Entity Too Large", "Request Entity Too Large"},
		{s.child(parent).Request(), "ok", "ok"},
		{s.child(parent).Request(), "fanout_exceeded", "ok"},
	}
	body, want := []byte("\uFEFF"), map[string][]string{}
	for _, line := range lines {
		body = append(body, bytes.TrimSpace(ndjson(line.request))...)
		body = append(body, "\r\n \r\n"...)
		want["/verify/batch"], want["/inspect/batch"] = append(want["/verify/batch"], line.verify), append(want["/inspect/batch"], line.inspect)
	}
	for _, path := range []string{"/inspect/batch", "/verify/batch"} {
		if got := outcomesOf(t, s.billing.Do("POST", path, bytes.TrimSpace(body))); !slices.Equal(got, want[path]) {
			t.Errorf("%s: got %q, want %q", path, got, want[path])
		}
	}
}

func TestABatchThatIsRefusedOrCutShortDecidesNoLine(t *testing.T) {
	s := newSite(t)
	line := ndjson(s.leaf().Request())
	full := append(bytes.Clone(line), strings.Repeat("0\n", api.MaxBatchLines-1)...)
	wantProblem(t, s.billing.Do("POST", "/verify/batch", line, keyHeader, "job"), 400, "idempotency_key")
	wantProblem(t, s.billing.Do("POST", "/verify/batch", append(bytes.Clone(full), '0')), 413, "10000 lines")
	wantProblem(t, s.announce("/verify/batch", "application/x-ndjson", api.MaxBatchBytes+1), 413, "64 MiB")

	conn := s.open(s.URL, "/verify/batch", "application/x-ndjson", 2*len(line))
	must.Get(conn.Write(line))
	must.Do(conn.CloseWrite())
	wantProblem(t, replyOn(conn), 400, "cut short")

	if got := outcomesOf(t, s.billing.Do("POST", "/verify/batch", full)); len(got) != api.MaxBatchLines || got[0] != "ok" {
		t.Errorf("got %d answers, the first being %s", len(got), got[0])
	}
}

// A stalledWriter holds the handler at its first flush until the caller has gone.
type stalledWriter struct {
	http.ResponseWriter
	gone <-chan struct{}
}

func (w stalledWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w stalledWriter) Flush() {
	w.ResponseWriter.(http.Flusher).Flush()
	<-w.gone
}

func TestADroppedConnectionSpendsNothingForLinesThatWereNotDecided(t *testing.T) {
	s := newSite(t)
	var body []byte
	for range 300 {
		body = append(body, ndjson(s.root().Request())...)
	}
	stalling := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Handler.ServeHTTP(stalledWriter{w, r.Context().Done()}, r)
	}))
	conn := s.open(stalling.URL, "/verify/batch", "application/x-ndjson", len(body))
	must.Get(conn.Write(body))
	must.Get(conn.Read(make([]byte, 1)))
	must.Do(conn.Close())
	stalling.Close() // waits for the handler

	if got := slices.Compact(outcomesOf(t, s.billing.Do("POST", "/verify/batch", body))); !slices.Equal(got, []string{"nonce_replayed", "ok"}) {
		t.Errorf("sent again, the lines got runs of %q, want the first ones spent and the rest not", got)
	}
}
