package guard_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/guard"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

func TestAnUnsignedRequestGoesOnlyToTheUpstreamURL(t *testing.T) {
	w := newWorld(t)
	g := w.start("{}", func(o *guard.Options) {
		o.Upstream += "/api/refunds"
		o.Expect.RootDeployer = new("acme")
	})
	message := w.message("", "pay")
	for _, line := range []string{"PUT /", "GET /", "POST /other", "POST /api/refunds", "POST /?all=1", "POST /?"} {
		g.wantRefused(line, message, 403, "signs its method")
	}
	g.wantRefused("TRACE /", message, 404, "no route")
	g.wantRefused("POST http://sender.example/", message, 400, "target")
	g.wantRefused("POST /", strings.Replace(message, `"pay"`, `"pay more"`, 1), 422, "output_mismatch")
	g.wantRefused("POST /", messageOf(w.server.Admin.Pin("globex"), attest.Statement{System: "desk"}, "", "pay"), 422, "expectation_failed")
	g.wantRefused("POST /", messageOf(w.acme, attest.Statement{System: "desk", Segment: &attest.Segment{}}, "", "pay"), 400, "one segment")
	g.wantRefused("POST /", `{"bundle": {"chain": []}, "output": ""}`, 400, "chain")
	g.wantRefused("POST /", `{"bundle": {"chain": [null]}, "output": ""}`, 422, "malformed_receipt")
	g.wantRefused("POST /", "pay", 400, "")

	got, _ := g.wantForwarded("POST /", message)
	if got.line != "POST /api/refunds" || got.body != "pay" || got.header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("the service got %v", got)
	}
	g.wantRefused("POST /", message, 422, "nonce_replayed")
	if got, _ := g.wantForwarded("PUT /7?a=1", w.message("PUT /7?a=1", "{}")); got.line != "PUT /api/refunds/7?a=1" {
		t.Errorf("the service got %v", got)
	}
}

func TestASignedRequestIsEnforcedByteForByte(t *testing.T) {
	w := newWorld(t)
	g := w.start("{}")
	const target = "/caf%c3%a9/a|b?z=1;y=%zz&z=2"
	message := w.message("PUT "+target, "{}")
	for _, line := range []string{"POST " + target, "POST /", "PUT " + target + "&", "PUT /caf%C3%A9/a|b?z=1;y=%zz&z=2", "PUT /caf%c3%a9/a%7Cb?z=1;y=%zz&z=2"} {
		g.wantRefused(line, message, 403, "signs another")
	}
	g.wantRefused("PUT /other", strings.Replace(message, target, "/other", 1), 422, "signature_invalid")
	if got, _ := g.wantForwarded("PUT "+target, message); got.line != "PUT "+target {
		t.Errorf("the service got %v", got)
	}
	for _, attribute := range []string{`null`, `"POST /"`, `{"method": "POST"}`, `{"method": "POST", "target": "/", "host": "a"}`, `{"method": "POST", "target": "/", "content_type": "a/b\r\nX: y"}`} {
		statement := attest.Statement{System: "desk", Attributes: jsontext.Value(`{"verifierd.http_request": ` + attribute + `}`)}
		g.wantRefused("POST /", messageOf(w.acme, statement, "", "pay"), 400, "verifierd.http_request")
	}
}

func TestTheServiceGetsNoHeaderThatTheSenderChose(t *testing.T) {
	w := newWorld(t)
	g := w.start("forward_headers: [authorization]")
	message := messageOf(w.server.Admin.Pin("acme é"), attest.Statement{System: "desk"}, "POST /pay", "{}")
	got, answer := g.wantForwarded("POST /pay", message,
		"Verifierd-Verdict: mine", "verifierd-deployer: bank", "Verifierd_Deployer: bank", "Idempotency-Key: mine",
		"Connection: Verifierd-Deployer, Content-Type, Upgrade", "Upgrade: websocket", "Te: trailers",
		"Content-Type: application/json; charset=utf-7", "Content-Encoding: identity", "Content-Range: bytes 0-1/2",
		"X-HTTP-Method-Override: DELETE", "X-Original-URL: /admin", "X-Forwarded-For: 192.0.2.1", "Cookie: admin=1", "If-Match: *",
		"Traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "Authorization: Bearer abc")
	verdict := answer.header.Get(guard.VerdictHeader)
	want := http.Header{
		"Authorization": {"Bearer abc"}, "Content-Length": {"2"}, "Content-Type": {"application/json"},
		"Idempotency-Key": {verdict}, "Verifierd-Verdict": {verdict}, "Verifierd-Deployer": {"acme%20%C3%A9"},
	}
	if !reflect.DeepEqual(got.header, want) || got.host != w.service.Listener.Addr().String() {
		t.Errorf("the service got %v", got)
	}
	w.server.Admin.Do("GET", "/verdicts/"+verdict, nil).Want(200)
}

func TestListedRoutesAreTheOnlyOnes(t *testing.T) {
	w := newWorld(t)
	g := w.start(`
unverified: [/healthz]
routes:
  - {method: PUT, path: /notes, content_type: text/plain}
  - {method: POST, path: /approve, signed_only: true}
  - {method: POST, path: /admin, expect: {system_id: boss}}
  - {method: DELETE, path: /orders/*}
`)
	unsigned := w.message("", "x")
	g.wantRefused("POST /", unsigned, 404, "no route")
	g.wantRefused("POST /approve", unsigned, 403, "signs its method")
	g.wantRefused("DELETE /orders/7", unsigned, 403, "signs its method")
	g.wantRefused("PUT /notes?all=1", unsigned, 403, "signs its method")
	g.wantRefused("POST /admin", unsigned, 422, "expectation_failed")
	for _, line := range []string{"POST /Admin", "POST /admin/", "POST /%61dmin", "DELETE /orders/", "DELETE /orders", "POST /healthz", "GET /healthz?x", "GET /healthz/x"} {
		g.wantRefused(line, w.message(line, "x"), 404, "no route")
	}
	for _, rest := range []string{"../admin", "%2e%2E/admin", "..;/admin", "..%2fadmin", `..\admin`, "%252e%252e/admin", "/admin", "..%20/admin", "%c0%ae%c0%ae/admin", "%EF%BC%8E%EF%BC%8E/admin", "a%00"} {
		g.wantRefused("DELETE /orders/"+rest, w.message("DELETE /orders/"+rest, "x"), 400, "path")
	}
	if got, _ := g.wantForwarded("PUT /notes", unsigned); got.header.Get("Content-Type") != "text/plain" {
		t.Errorf("the service got %v", got)
	}
	g.wantForwarded("DELETE /orders/7", w.message("DELETE /orders/7", ""))

	got, answer := g.wantForwarded("GET /healthz", "a body", "Verifierd-Verdict: mine", "X-HTTP-Method-Override: DELETE")
	got.header.Del("Connection")
	if got.body != "" || len(got.header) > 0 || answer.header.Get(guard.VerdictHeader) != "" {
		t.Errorf("the service got %v, and the sender %v", got, answer)
	}
}

func TestToolCallsAndAnswersAreKeptApart(t *testing.T) {
	w := newWorld(t)
	calls := w.start("routes: [{method: POST, path: /pay, expect: {event: tool_call}}]")
	answers := w.start("routes: [{method: POST, path: /pay}]")
	turn := must.Get(w.acme.BeginTurn(t.Context(), attest.Statement{System: "desk", Output: []byte("May I?")}))
	tool := attest.ToolCall{Tool: receipt.Tool{Name: "pay", Version: "1"}, Policy: receipt.Policy{ID: "p", Version: "1", Decision: receipt.Allow}}
	step := func(event *receipt.Event, line string, audience ...string) string {
		return messageOf(w.acme, attest.Statement{System: "desk", Parent: turn.Chain(), Event: event, Audience: audience}, line, "{}")
	}
	event, _, _ := tool.Event()
	calls.wantRefused("POST /pay", step(event, "", "payments"), 403, "signs its method")
	calls.wantRefused("POST /pay", step(event, "POST /pay"), 403, "audience")
	calls.wantRefused("POST /pay", step(event, "POST /pay", "shipping"), 422, "audience_mismatch")
	calls.wantRefused("POST /pay", step(nil, "POST /pay", "payments"), 422, "expectation_failed")
	calls.wantRefused("POST /pay", step(&receipt.Event{Type: receipt.EventOutput}, "POST /pay", "payments"), 422, "expectation_failed")

	call := func(decision receipt.Decision) (*attest.Call, string) {
		tool.Policy.Decision = decision
		recorded, message, err := turn.CallHTTP(t.Context(), attest.HTTPCall{
			ToolCall: tool, Request: receipt.HTTPRequest{Method: "POST", Target: "/pay?to=ann"}, Body: []byte("5"), Audience: []string{"payments"},
		})
		must.Do(err)
		return recorded, string(message)
	}
	_, denied := call(receipt.Deny)
	calls.wantRefused("POST /pay?to=ann", denied, 422, "expectation_failed")
	recorded, allowed := call(receipt.Allow)
	if leaf := recorded.Chain.Leaf(); strings.Contains(leaf.JSON(), "to=ann") || leaf.OutputHash == receipt.Sum([]byte("5")) {
		t.Errorf("the receipt gives the call away: %s", leaf.JSON())
	}
	answers.wantRefused("POST /pay?to=ann", allowed, 422, "expectation_failed")
	calls.wantRefused("POST /pay?to=bob", allowed, 403, "signs another")
	if got, _ := calls.wantForwarded("POST /pay?to=ann", allowed); got.body != "5" {
		t.Errorf("the service got %v", got)
	}
}

func TestTheServiceIsSentAMessageOnce(t *testing.T) {
	w := newWorld(t)
	g := w.start("{}")
	message := w.message("", "pay")
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() { g.send("POST /", message) })
	}
	senders.Wait()
	if acted := w.take(); len(acted) != 1 {
		t.Errorf("eight copies became %v", acted)
	}
	for _, body := range []string{"", "pay"} {
		g.wantForwarded("POST /", w.message("", body)) // This leaves a connection to reuse.
		got := g.send("POST /crash", w.message("POST /crash", body))
		if acted := w.take(); got.status != 502 || !strings.Contains(got.body, "is spent") || len(acted) != 1 {
			t.Errorf("the sender got %v, and the service %v", got, acted)
		}
	}
}

func TestFailuresClose(t *testing.T) {
	w := newWorld(t)
	impatient := w.start("{}", func(o *guard.Options) { o.UpstreamTimeout = 50 * time.Millisecond })
	if got := impatient.send("POST /hang", w.message("POST /hang", "x")); got.status != 504 || got.header.Get(guard.VerdictHeader) == "" {
		t.Errorf("got %v", got)
	}
	w = newWorld(t)
	down := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer down.Close()
	w.start("{}", func(o *guard.Options) { o.Verifier = must.Get(client.New(down.URL, w.token, client.WithAttempts(1))) }).
		wantRefused("POST /", w.message("", "pay"), 503, "not acted on")

	request := httptest.NewRequest("POST", "/", strings.NewReader(""))
	request.ContentLength = api.MaxBodyBytes + 1
	answer := httptest.NewRecorder()
	w.start("{}").guard.ServeHTTP(answer, request)
	if answer.Code != 413 {
		t.Errorf("a large body got %d", answer.Code)
	}
}

func TestASenderPastItsShareIsShedAndSpendsNothing(t *testing.T) {
	w := newWorld(t)
	g := w.start("{}", func(o *guard.Options) {
		o.Limits = admission.DefaultLimits
		o.Limits.Requests = 2
	})
	body, writer := io.Pipe()
	request := httptest.NewRequest("POST", "/", body)
	request.RemoteAddr = "127.0.0.1:1"
	var slow sync.WaitGroup
	slow.Go(func() { g.guard.ServeHTTP(httptest.NewRecorder(), request) })
	must.Get(writer.Write([]byte("{"))) // This returns once the request has been admitted.
	message := w.message("", "pay")
	g.wantRefused("POST /", message, 503, "nothing was spent")
	writer.Close()
	slow.Wait()
	g.wantForwarded("POST /", message)
}

func TestMetricsAndTraces(t *testing.T) {
	w := newWorld(t)
	spans := tracetest.NewSpanRecorder()
	g := w.start("{}", func(o *guard.Options) {
		o.Tracer = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
	})
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	message := w.message("POST /secret", "pay")
	for _, target := range []string{"/secret", "/secret", "/other", "//"} {
		request := httptest.NewRequest("POST", target, strings.NewReader(message))
		request.Header.Set("Traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
		g.guard.ServeHTTP(httptest.NewRecorder(), request)
	}
	metrics := httptest.NewRecorder()
	g.guard.MetricsHandler().ServeHTTP(metrics, httptest.NewRequest("GET", "/metrics", nil))
	for _, labels := range []string{`"accepted",route="/*",status="200"`, `"rejected",route="/*",status="422"`, `"refused",route="/*",status="403"`, `"refused",route="unmatched",status="400"`} {
		if !strings.Contains(metrics.Body.String(), "verifierd_guard_requests_total{outcome="+labels+"} 1\n") {
			t.Errorf("the metrics lack %s", labels)
		}
	}
	verify, request := spans.Ended()[0], spans.Ended()[1]
	if verify.Name() != "verify" || request.Name() != "POST /*" || strings.Contains(fmt.Sprint(request.Attributes()), "secret") {
		t.Errorf("the spans are %s and %s %v", verify.Name(), request.Name(), request.Attributes())
	}
	if got := w.take()[0].header.Get("Traceparent"); got != "00-"+traceID+"-"+request.SpanContext().SpanID().String()+"-01" {
		t.Errorf("the service got the traceparent %q", got)
	}
}

func TestRequireEnforcesASignedRequestToo(t *testing.T) {
	w := newWorld(t)
	server := httptest.NewServer(http.StripPrefix("/v1", w.verifier.Require(client.Policy{})(w.service.Config.Handler)))
	defer server.Close()
	g := running{world: w, address: server.Listener.Addr().String()}
	message := w.message("POST /v1/pay", "{}")
	g.wantRefused("POST /v1/refund", message, 403, "signs another")
	if got, _ := g.wantForwarded("POST /v1/pay", message); got.header.Get("Content-Type") != "application/json" {
		t.Errorf("the handler got %v", got)
	}
}

func TestASignedIdempotencyKeyBelongsToItsDeployer(t *testing.T) {
	w := newWorld(t)
	g := w.start("{}")
	attributes := must.Get((&receipt.HTTPRequest{Method: "POST", Target: "/", IdempotencyKey: "order 7"}).AddTo(nil))
	for _, signer := range []*attest.Signer{w.acme, w.acme, w.server.Admin.Pin("globex")} {
		got, _ := g.wantForwarded("POST /", messageOf(signer, attest.Statement{System: "desk", Attributes: attributes}, "", "pay"))
		if key := got.header.Get("Idempotency-Key"); key != receipt.Sum([]byte(signer.Deployer()+"\norder 7")).String() {
			t.Errorf("%s got the key %s", signer.Deployer(), key)
		}
	}
}
