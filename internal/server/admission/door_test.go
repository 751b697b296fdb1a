package admission

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// startDoor serves an echo, behind a door that refuses the route "POST /full".
func startDoor(t *testing.T, secure bool, timeout time.Duration) (address string, dial func() net.Conn) {
	server := &http.Server{
		ReadHeaderTimeout: time.Minute, ReadTimeout: timeout, IdleTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if (r.TLS != nil && r.TLS.HandshakeComplete) != secure {
				t.Errorf("the request's TLS state is %v", r.TLS)
			}
			_, _ = w.Write(body)
		}),
	}
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	address = listener.Addr().String()
	dial = func() net.Conn { return must.Get(net.Dial("tcp", address)) }
	if secure {
		lender := httptest.NewTLSServer(nil) // of a certificate
		lender.Close()
		listener = tls.NewListener(listener, lender.TLS)
		dial = func() net.Conn {
			return must.Get(tls.Dial("tcp", address, lender.Client().Transport.(*http.Transport).TLSClientConfig))
		}
	}
	door := NewDoor(listener, server, func(head Head) []byte {
		if string(head.Route) != "POST /full" {
			return nil
		}
		return []byte("HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
	})
	go func() { _ = server.Serve(door) }()
	t.Cleanup(func() { _ = server.Close() })
	return address, dial
}

func post(path, body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
}

func readAnswer(in *bufio.Reader) (status int, body string) {
	response := must.Get(http.ReadResponse(in, nil)) //nolint:bodyclose // it is closed below
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func TestTheDoorRefusesAndKeepsTheConnection(t *testing.T) {
	for _, secure := range []bool{false, true} {
		_, dial := startDoor(t, secure, time.Minute)
		c := dial()
		in := bufio.NewReader(c)
		for _, row := range []struct {
			path       string
			size, want int
		}{{"/full", 0, 503}, {"/full", SkippedBody, 503}, {"/full", 10, 503}, {"/full", SkippedBody + 1, 200}, {"/free", 10, 200}} {
			must.Get(io.WriteString(c, post(row.path, strings.Repeat("x", row.size))))
			if status, _ := readAnswer(in); status != row.want {
				t.Errorf("%+v with TLS %t: got %d", row, secure, status)
			}
		}
		// The first may arrive before net/http has finished with the last, and be passed on.
		for status := 0; status != 503; status, _ = readAnswer(in) {
			must.Get(io.WriteString(c, post("/full", "")))
		}
		_ = c.Close()
	}
}

func TestEachRequestGetsItsOwnAnswerHoweverTheBytesArrive(t *testing.T) {
	_, dial := startDoor(t, false, time.Minute)
	bodies := []string{"", "x", post("/full", "a request in a body"), strings.Repeat(post("/full", ""), 400)}
	rapid.Check(t, func(t *rapid.T) {
		var (
			stream      string
			paths, sent []string
		)
		for i := range rapid.IntRange(1, 8).Draw(t, "requests") {
			path, body := rapid.SampledFrom([]string{"/free", "/full"}).Draw(t, "path"), rapid.SampledFrom(bodies).Draw(t, "body")+fmt.Sprint(i)
			if paths, sent = append(paths, path), append(sent, body); rapid.IntRange(0, 5).Draw(t, "framing") == 5 {
				stream += fmt.Sprintf("POST %s HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", path, len(body), body)
			} else {
				stream += post(path, body)
			}
		}
		c, piece := dial(), rapid.SampledFrom([]int{7, 60, 4096, len(stream)}).Draw(t, "piece")
		defer c.Close()
		go func() {
			for some := range slices.Chunk([]byte(stream), piece) {
				_, _ = c.Write(some)
			}
		}()
		in := bufio.NewReader(c)
		for i, path := range paths {
			if status, body := readAnswer(in); body != sent[i] && (status != 503 || path != "/full") {
				t.Fatalf("request %d, to %s, got %d with %.40q", i, path, status, body)
			}
		}
	})
}

func TestARefusedSenderThatStallsIsCutOff(t *testing.T) {
	_, dial := startDoor(t, false, 50*time.Millisecond)
	c := dial()
	defer c.Close()
	must.Get(io.WriteString(c, strings.TrimSuffix(post("/full", "a body"), "body")))
	if answer := must.Get(io.ReadAll(c)); len(answer) > 0 {
		t.Errorf("got %s", answer)
	}
}

func TestPlainHTTPToTheTLSPortIsToldSo(t *testing.T) {
	address, _ := startDoor(t, true, time.Minute)
	c := must.Get(net.Dial("tcp", address))
	defer c.Close()
	must.Get(io.WriteString(c, post("/free", "")))
	if status, body := readAnswer(bufio.NewReader(c)); status != 400 || !strings.Contains(body, "https://") {
		t.Errorf("got %d: %s", status, body)
	}
}
