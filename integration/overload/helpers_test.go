// Package overload_test checks a replica's limits, its pruning, and what it shows to operators.
package overload_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

const output = "the answer"

func sign(t *testing.T, signer *attest.Signer, statement attest.Statement) *attest.Chain {
	statement.System, statement.Output = "writer", []byte(output)
	return must.Get(signer.Sign(t.Context(), statement))
}

func request(t *testing.T, signer *attest.Signer) []byte {
	return must.Get(json.Marshal(api.Request{Bundle: sign(t, signer, attest.Statement{}).Bundle(), Output: new(output)}))
}

// await allows for a busy machine: its limit only keeps a broken test from hanging.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// An upload is a request that is sent piece by piece, and whose answer is read only afterwards.
type upload struct{ net.Conn }

func begin(caller *servertest.Caller, path string, headers ...string) upload {
	conn := must.Get(net.Dial("tcp", strings.TrimPrefix(caller.URL, "http://")))
	caller.T.Cleanup(func() { _ = conn.Close() })
	must.Get(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\n%s\r\n\r\n", path, caller.Token, strings.Join(headers, "\r\n")))
	return upload{conn}
}

func length(bytes int) string { return fmt.Sprint("Content-Length: ", bytes) }

func (u upload) want(t *testing.T, status int) string {
	t.Helper()
	response := must.Get(http.ReadResponse(bufio.NewReader(u), nil)) //nolint:bodyclose // it is closed below
	defer response.Body.Close()
	body := must.Get(io.ReadAll(response.Body))
	if response.StatusCode != status || status == http.StatusServiceUnavailable && response.Header.Get("Retry-After") == "" {
		t.Fatalf("got %s with %v, want %d: %s", response.Status, response.Header, status, body)
	}
	return string(body)
}
