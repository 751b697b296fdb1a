package telemetry

import (
	"cmp"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"
)

// redacted stands for text that the caller supplied. A query may hold a salt, and a token
// may be sent by mistake in place of an id.
const redacted = "REDACTED"

// pathParameter matches the parts of a route that the caller fills in.
var pathParameter = regexp.MustCompile(`\{[^}]*\}|\*`)

var knownMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
	http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace,
}

// TraceRequest starts the span of a request that [Telemetry.Middleware] does not see. The
// tracer may be nil. The caller must call end, with an empty route if none matched.
func TraceRequest(tracer trace.Tracer, r *http.Request) (traced *http.Request, end func(route string, status int)) {
	traced, span := (&Telemetry{tracer: tracer}).startRequest(r)
	return traced, func(route string, status int) { endRequest(span, traced, route, status) }
}

// startRequest starts a span that follows the semantic conventions for HTTP servers.
func (t *Telemetry) startRequest(r *http.Request) (*http.Request, trace.Span) {
	if t.tracer == nil {
		return r, noSpan
	}
	name, method := "HTTP", semconv.HTTPRequestMethodOther
	if slices.Contains(knownMethods, r.Method) {
		name, method = r.Method, semconv.HTTPRequestMethodKey.String(r.Method)
	}
	scheme := "http"
	if r.TLS != nil {
		scheme = "https"
	}
	// Only traceparent is read, because tracestate is free text from the caller.
	ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.MapCarrier{"traceparent": r.Header.Get("Traceparent")})
	ctx, span := t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(method, semconv.URLScheme(scheme)))
	return r.WithContext(ctx), span
}

// endRequest ends a request's span. The route is empty if none matched.
func endRequest(span trace.Span, r *http.Request, route string, status int) {
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		semconv.URLPath(pathParameter.ReplaceAllString(cmp.Or(route, "/*"), redacted)),
		semconv.NetworkProtocolVersion(strings.TrimPrefix(r.Proto, "HTTP/")),
		semconv.HTTPResponseStatusCode(status),
	)
	if route != "" {
		span.SetName(r.Method + " " + route)
		span.SetAttributes(semconv.HTTPRoute(route))
	}
	if r.URL.RawQuery != "" {
		span.SetAttributes(semconv.URLQuery(redacted))
	}
	if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		address := peer.Addr().String()
		span.SetAttributes(semconv.ClientAddress(address), semconv.NetworkPeerAddress(address), semconv.NetworkPeerPort(int(peer.Port())))
	}
	if status >= http.StatusInternalServerError {
		span.SetAttributes(semconv.ErrorTypeKey.String(strconv.Itoa(status)))
		span.SetStatus(codes.Error, "")
	}
	span.End()
}
