package proxy_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// BenchmarkToolCall reports the medians of an MCP call through a plain reverse proxy and
// through attest proxy, in turns of ten calls. They alternate, so that noise reaches both alike.
func BenchmarkToolCall(b *testing.B) {
	server := startToolServer(b, mcp.StreamableHTTPOptions{})
	p := newWorld(b).startPlanner(callingTools(server.url, "*"))
	sessions := []*mcp.ClientSession{connectToTools(b, startPlainProxy(b, server.url), nil), connectToTools(b, p.outbound+"/mcp/orders", nil)}
	compareCalls(b, p, func(ctx context.Context, path int) { must.Get(callTool(ctx, sessions[path], "lookup", "4711")) })
}

func startPlainProxy(b *testing.B, target string) string {
	plain := httptest.NewServer(httputil.NewSingleHostReverseProxy(must.Get(url.Parse(target))))
	b.Cleanup(plain.Close)
	return plain.URL
}

// compareCalls times calls along path 0, which is the plain proxy, and path 1, which is the planner's.
func compareCalls(b *testing.B, p *planner, call func(ctx context.Context, path int)) {
	var times [2][]time.Duration
	for b.Loop() {
		turn := p.open()
		for i := range 20 {
			began := time.Now()
			call(traced(turn), i%2)
			times[i%2] = append(times[i%2], time.Since(began))
		}
		turn.finish()
	}
	for i, unit := range []string{"plain-µs", "proxy-µs"} {
		slices.Sort(times[i])
		b.ReportMetric(float64(times[i][len(times[i])/2].Microseconds()), unit)
	}
}

// BenchmarkHTTPCall reports the medians of a 1 KB POST through a plain reverse proxy and through
// attest proxy, in turns of ten calls. A server that only reads the body stands in for the guard,
// which has its own benchmark.
func BenchmarkHTTPCall(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	b.Cleanup(server.Close)
	w := newWorld(b)
	p := w.startPlanner(w.payingAt(server.URL))
	urls := []string{startPlainProxy(b, server.URL), p.outbound + "/http/payments"}
	compareCalls(b, p, func(ctx context.Context, path int) {
		if status, _, text := exchangeHTTP(ctx, http.MethodPost, urls[path]+"/refunds", kilobyte); status != http.StatusOK {
			b.Fatal(text)
		}
	})
}
