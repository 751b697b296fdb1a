package proxy_test

import (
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
	plain := httptest.NewServer(httputil.NewSingleHostReverseProxy(must.Get(url.Parse(server.url))))
	b.Cleanup(plain.Close)
	sessions := []*mcp.ClientSession{connectToTools(b, plain.URL, nil), connectToTools(b, p.outbound+"/mcp/orders", nil)}
	var times [2][]time.Duration
	for b.Loop() {
		turn := p.open()
		for i := range 20 {
			began := time.Now()
			must.Get(callTool(traced(turn), sessions[i%2], "lookup", "4711"))
			times[i%2] = append(times[i%2], time.Since(began))
		}
		turn.finish()
	}
	for i, unit := range []string{"plain-µs", "proxy-µs"} {
		slices.Sort(times[i])
		b.ReportMetric(float64(times[i][len(times[i])/2].Microseconds()), unit)
	}
}
