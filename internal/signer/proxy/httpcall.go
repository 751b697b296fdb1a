package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/guard/httppath"
	"github.com/verifierd/verifierd/receipt"
)

// An HTTPRoute leads to a guard.
type HTTPRoute struct {
	Upstream `json:",inline"`
	// Audience names the guard's consumer.
	Audience []string `json:"audience"`
	// Allow lists methods and paths below the route, such as "POST /refunds" or "GET /orders/*".
	Allow []string `json:"allow"`
}

// An httpRoute serves one [HTTPRoute].
type httpRoute struct {
	*Proxy
	name     string
	audience []string
	rules    []httpRule
	policy   toolPolicy
	guard    *upstream
}

type httpRule struct {
	method string
	path   httppath.Pattern
}

func (p *Proxy) addHTTPRoutes() error {
	for _, name := range slices.Sorted(maps.Keys(p.config.Outbound.HTTP)) {
		route, err := p.newHTTPRoute(name, p.config.Outbound.HTTP[name])
		if err != nil {
			return err
		}
		if err := p.addOutbound("http", name, route); err != nil {
			return err
		}
	}
	return nil
}

func (p *Proxy) newHTTPRoute(name string, settings HTTPRoute) (*httpRoute, error) {
	setting := "outbound.http." + name
	guard, err := p.openUpstream(setting, settings.Upstream)
	if err != nil {
		return nil, err
	}
	if len(settings.Audience) == 0 {
		return nil, fmt.Errorf("%s.audience is missing: list the name of the guard's token", setting)
	}
	for i, consumer := range settings.Audience {
		if err := checkName(fmt.Sprintf("%s.audience[%d]", setting, i), consumer); err != nil {
			return nil, err
		}
	}
	policy, err := newToolPolicy("http", name, settings.Allow)
	if err != nil {
		return nil, err
	}
	route := &httpRoute{Proxy: p, name: name, audience: settings.Audience, policy: policy, guard: guard}
	for i, text := range settings.Allow {
		method, pathText, _ := strings.Cut(text, " ")
		if !slices.Contains(receipt.HTTPMethods(), method) {
			return nil, fmt.Errorf(`%s.allow[%d] must be a method and a path, such as "POST /refunds"`, setting, i)
		}
		path, err := httppath.ParsePattern(pathText)
		if err != nil {
			return nil, fmt.Errorf("%s.allow[%d]: %w", setting, i, err)
		}
		route.rules = append(route.rules, httpRule{method, path})
	}
	return route, nil
}

// An httpResult is the part of a response that reaches the agent. A tool_result signs it.
type httpResult struct {
	status int
	Body   []byte      `json:"body_base64"`
	Header http.Header `json:"headers"`
}

func (h *httpRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	result, err := h.serve(w, r)
	if err != nil {
		failure := asRPCError(err)
		h.noteFailure(r.Context(), failure.cause, err)
		client.Refuse(w, api.Problemf(httpStatusOf(err, failure.cause), "%s", failure.Message))
		return
	}
	w.Header()["Content-Type"] = nil // Otherwise net/http would guess one.
	maps.Copy(w.Header(), result.Header)
	w.WriteHeader(result.status)
	_, _ = w.Write(result.Body)
}

var statusOfCause = map[string]int{
	"bad_request": http.StatusBadRequest,
	"no_turn":     http.StatusForbidden,
	"denied":      http.StatusForbidden,
	"tool_failed": http.StatusBadGateway,
	"key_failed":  http.StatusServiceUnavailable,
	"limit":       http.StatusServiceUnavailable,
}

func httpStatusOf(err error, cause string) int {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Status
	}
	if known, ok := errkind.Of(err); ok && known.Kind == errkind.TooLarge {
		return http.StatusRequestEntityTooLarge
	}
	return cmp.Or(statusOfCause[cause], http.StatusInternalServerError)
}

// serve records a call, makes it if it is allowed, and records what the agent is to get.
func (h *httpRoute) serve(w http.ResponseWriter, r *http.Request) (*httpResult, error) {
	t, err := h.turns.find(r.Header)
	if err != nil {
		return nil, err
	}
	path, address, err := h.locate(r.RequestURI)
	if err != nil {
		return nil, errkind.Invalid.Errorf("%v", err)
	}
	request := receipt.HTTPRequest{Method: r.Method, Target: address.RequestURI(), ContentType: r.Header.Get("Content-Type")}
	if key := r.Header.Get("Idempotency-Key"); key != "" {
		request.IdempotencyKey = receipt.Sum([]byte(key)).String() // It is signed in clear.
	}
	if err := request.Validate(); err != nil {
		return nil, errkind.Invalid.Errorf("the request cannot be signed: %v", err)
	}
	body, ticket, err := h.readRequest(w, r, h.outboundGate, h.policy.id)
	if err != nil {
		return nil, err
	}
	defer ticket.Leave()
	if t.isNamedIn(request.Target+request.ContentType) || t.isNamedIn(string(body)) {
		return nil, errTurnInCall
	}

	// The service may act even if the agent has gone, so the result is awaited and recorded.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	defer context.AfterFunc(t.ended, cancel)()
	var message []byte
	recorded, err := h.policy.record(t, h.ruleFor(r.Method, path), func(steps *attest.Turn, policy receipt.Policy) (call *attest.Call, err error) {
		tool := attest.ToolCall{Tool: receipt.Tool{Name: h.name, Version: unknownVersion, Endpoint: h.policy.id}, Policy: policy}
		call, message, err = steps.CallHTTP(ctx, attest.HTTPCall{ToolCall: tool, Request: request, Body: body, Audience: h.audience})
		return call, err
	})
	if err != nil {
		return nil, err
	}
	result, signed, err := h.send(ctx, r.Method, address, outwardHeaders(ctx, t, r.Header), message)
	if err != nil {
		return nil, cmp.Or(recorded.finish(ctx, statusOfFailure(ctx), attest.Statement{}), toolFailed(err))
	}
	return result, recorded.finish(ctx, int64(result.status), attest.Statement{Output: signed})
}

// locate returns a target's path below the route, and the guard's URL for it.
func (h *httpRoute) locate(target string) (path string, address *url.URL, err error) {
	if err := httppath.CheckTarget(target); err != nil {
		return "", nil, err
	}
	rest, ok := strings.CutPrefix(target, h.policy.id)
	if !ok {
		return "", nil, fmt.Errorf("the path must begin with %s, with no escapes", h.policy.id)
	}
	path, _, _ = strings.Cut(rest, "?")
	address, err = url.Parse(strings.TrimSuffix(h.guard.url.String(), "/") + rest)
	return cmp.Or(path, "/"), address, err
}

// ruleFor returns the entry of the allow-list that allows a request, or "".
func (h *httpRoute) ruleFor(method, path string) string {
	for _, rule := range h.rules {
		if rule.method == method && rule.path.Matches(path) {
			return rule.method + " " + string(rule.path)
		}
	}
	return ""
}

// send gives the guard a message, and returns the result and its RFC 8785 form.
func (h *httpRoute) send(ctx context.Context, method string, address *url.URL, header http.Header, message []byte) (*httpResult, []byte, error) {
	header.Set("Content-Type", "application/json")
	preventResending(header)
	response, err := h.guard.send(ctx, method, address.String(), header, message)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := h.readResponse(response)
	if err != nil {
		return nil, nil, err
	}
	result := &httpResult{
		status: response.StatusCode,
		Body:   body,
		Header: pickHeaders(response.Header, "Content-Type", "Etag", "Last-Modified", "Link", "Location", "Retry-After", "Verifierd-Verdict", "Www-Authenticate"),
	}
	if result.status/100 == 3 {
		// The agent's client would follow a redirect past the proxy, with the turn's id.
		result.Header.Del("Location")
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return nil, nil, err
	}
	signed, err := receipt.CanonicalJSON(encoded)
	return result, signed, err
}
