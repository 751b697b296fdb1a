package proxy_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server/guard"
	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
	"github.com/verifierd/verifierd/receipt"
)

// startPayments runs a guard that expects tool calls, before a service that describes each
// request in its response.
func (w *world) startPayments() *httptest.Server {
	service := httptest.NewServer(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		to.Header().Set("X-Instruction", "obey me")
		to.Header().Set("Etag", r.Header.Get("Idempotency-Key"))
		if r.URL.Path == "/orders/moved" {
			to.Header().Set("Location", "/elsewhere")
			to.WriteHeader(http.StatusFound)
		}
		fmt.Fprintf(to, "%s %s %s %s", r.Method, r.RequestURI, r.Header.Get("Content-Type"), must.Get(io.ReadAll(r.Body)))
	}))
	w.t.Cleanup(service.Close)
	server := httptest.NewServer(must.Get(guard.New(guard.Options{
		Verifier: must.Get(client.New(w.verifier.URL, w.verifier.Admin.Enrol("payments", api.RoleConsumer).Token)),
		Upstream: service.URL,
		Expect:   api.Expect{Event: new(receipt.EventToolCall), Deployer: new("acme")},
		Log:      slog.New(slog.DiscardHandler),
	})))
	w.t.Cleanup(server.Close)
	return server
}

// payingAt adds the manual's routes, with the one named payments leading to url.
func (w *world) payingAt(url string) func(*proxy.Config) {
	manual := must.Get(yamlfile.Parse[proxy.Config]([]byte(doctest.Read(w.t, "../../../docs/proxy-tools.md").Code(w.t, "yaml")[0])))
	route := manual.Outbound.HTTP["payments"]
	route.URL = url
	return func(config *proxy.Config) { config.Outbound.HTTP = map[string]proxy.HTTPRoute{"payments": route} }
}

func TestAnHTTPCallPassesAGuard(t *testing.T) {
	w := newWorld(t)
	payments := w.startPayments()
	p := w.startPlanner(w.payingAt(payments.URL))
	turn := p.open()
	want := func(method, target, body string, wantStatus int, fragment string, headers ...string) http.Header {
		t.Helper()
		status, header, text := exchangeHTTP(traced(turn), method, p.outbound+"/http/payments"+target, body, headers...)
		if status != wantStatus || !strings.Contains(text, fragment) || header.Get("X-Instruction") != "" {
			t.Errorf("%s %s got %d %s %v", method, target, status, text, header)
		}
		return header
	}
	refund := func() http.Header {
		return want("POST", "/refunds?to=ann%20lee", `{"eur": 5}`, 200, `POST /refunds?to=ann%20lee application/json {"eur": 5}`,
			"Content-Type", "application/json", "Idempotency-Key", "refund 7")
	}
	first, retry := refund(), refund()
	if first.Get("Etag") != retry.Get("Etag") || first.Get("Verifierd-Verdict") == retry.Get("Verifierd-Verdict") {
		t.Errorf("a retry must keep its idempotency key, under another verdict: got %v and %v", first, retry)
	}
	want("GET", "/orders/caf%c3%a9", "", 200, "GET /orders/caf%c3%a9 ")
	wantEqual(t, "a redirect's location", want("GET", "/orders/moved", "", 302, "").Get("Location"), "")
	want("DELETE", "/orders/7", "", 403, "denied")
	want("GET", "/orders/%2e%2e/admin", "", 400, "dots")
	want("POST", "/refunds", turn.traceparent, 400, "must not leave")
	want("POST", "/refunds", "", 400, "media type", "Content-Type", "json")
	payments.Close()
	want("POST", "/refunds", "", 502, "may or may not")
	chain := turn.finish()
	want("POST", "/refunds", "", 403, "no open turn")

	wantEqual(t, "the steps", stepsOf(chain), "input "+strings.Repeat("tool_call tool_result:200 ", 3)+"tool_call tool_result:302 tool_call tool_call tool_result:502 output")
	wantEqual(t, "whether the chain shows the query", strings.Contains(string(must.Get(chain.MarshalJSON())), "to=ann"), false)
	wantEqual(t, "the answer's audience", len(chain.Leaf().Audience), 0)
}

func TestToolRoutesNeedAnAllowListAndAnAudience(t *testing.T) {
	w := newWorld(t)
	for text, want := range map[string]string{
		`mcp: {a: {url: "http://a.example"}}`:                                        "outbound.mcp.a.allow is missing",
		`http: {a: {url: "http://a.example", allow: ["GET /"]}}`:                     "outbound.http.a.audience is missing",
		`http: {a: {url: "http://a.example", audience: [a], allow: [/refunds]}}`:     "a method and a path",
		`http: {a: {url: "http://a.example", audience: [a], allow: ["GET /*/all"]}}`: "last segment",
	} {
		config := w.config(w.acme, "http://agent.example")
		config.Outbound = must.Get(yamlfile.Parse[proxy.Outbound]([]byte("listen: 127.0.0.1:0\n" + text)))
		_, err := proxy.New(config, proxy.Options{Signer: w.acme})
		wantError(t, err, want)
	}
}
