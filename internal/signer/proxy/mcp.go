package proxy

import (
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

// An MCPRoute leads to an MCP server's streamable HTTP endpoint.
type MCPRoute struct {
	Upstream `json:",inline"`
	// Allow lists tools, and other recorded methods such as resources/read. "*" allows all.
	Allow []string `json:"allow"`
	// ClearArguments names the arguments that are signed in clear.
	ClearArguments []string `json:"clear_arguments"`
}

const (
	methodCallTool   = "tools/call"
	methodInitialize = "initialize"
	methodDiscover   = "server/discover"

	codeHeaderMismatch = -32020
)

// Every method that is in none of these lists is refused.
var (
	// recordedMethods bring content to the agent, so they need a turn.
	recordedMethods = []string{methodCallTool, "resources/read", "prompts/get", "completion/complete"}
	// turnlessMethods only set up a connection, or list what a server offers.
	turnlessMethods = []string{
		methodInitialize, methodDiscover, "ping", "logging/setLevel",
		"tools/list", "prompts/list", "resources/list", "resources/templates/list",
	}
	clientNotifications = []string{"notifications/initialized", "notifications/cancelled", "notifications/roots/list_changed"}
)

// An mcpRoute serves one [MCPRoute]. Sessions are the server's own, so it keeps none.
type mcpRoute struct {
	*Proxy
	settings MCPRoute
	policy   toolPolicy
	server   *mcpServer
}

func (p *Proxy) addMCPRoutes() error {
	for _, name := range slices.Sorted(maps.Keys(p.config.Outbound.MCP)) {
		settings := p.config.Outbound.MCP[name]
		upstream, err := p.openUpstream("outbound.mcp."+name, settings.Upstream)
		if err != nil {
			return err
		}
		policy, err := newToolPolicy("mcp", name, settings.Allow)
		if err != nil {
			return err
		}
		route := &mcpRoute{Proxy: p, settings: settings, policy: policy, server: &mcpServer{proxy: p, upstream: upstream}}
		if err := p.addOutbound("mcp", name, route); err != nil {
			return err
		}
	}
	return nil
}

func (m *mcpRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case chi.URLParam(r, "*") != "":
		http.NotFound(w, r)
		return
	case r.Method != http.MethodPost && r.Method != http.MethodDelete:
		// A GET opens a stream of messages that belong to no turn. MCP lets a server decline it so.
		w.Header().Set("Allow", "POST, DELETE")
		http.Error(w, "the proxy offers no stream of the server's own messages", http.StatusMethodNotAllowed)
		return
	}
	reply := &rpcReply{w: w}
	answer, err := m.serve(w, r, reply)
	if err != nil {
		failure := asRPCError(err)
		m.noteFailure(r.Context(), failure.cause, err)
		answer = mcpFailure(failure)
		// A client can tell that a notification failed only by the status.
		if reply.id == nil || failure.Code == codeHeaderMismatch {
			answer.status = http.StatusBadRequest
		}
	}
	answer.writeTo(reply)
}

// serve returns what to answer to a request, and sets the reply's id once that is known.
func (m *mcpRoute) serve(w http.ResponseWriter, r *http.Request, reply *rpcReply) (*mcpAnswer, error) {
	ctx := r.Context()
	// The headers must not give away the turn that they name, even if the call is not in it.
	named, _ := m.turns.find(r.Header)
	header := outwardHeaders(ctx, named, r.Header)
	if r.Method == http.MethodDelete {
		return m.server.notify(ctx, http.MethodDelete, header, nil)
	}
	body, ticket, err := m.readRequest(w, r, m.outboundGate, m.policy.id)
	if err != nil {
		return nil, err
	}
	defer ticket.Leave()
	request, err := parseMCPMessage(body)
	if err != nil {
		return nil, err
	}
	reply.id = request.ID
	t, noTurn := m.turns.find(turnHeaders(r.Header, request.Params))
	call, _, err := carriage.ParseCall(request.Method, request.Params)
	if err != nil {
		return nil, rpcErrorf(codeInvalidParams, "bad_request", "params: %.500v", err)
	}
	// The server gets only what was parsed, so that it cannot read another call than is recorded.
	request.Params, err = call.Wire(nil)
	if err != nil {
		return nil, err
	}
	if t != nil && t.isNamedIn(string(request.Params)+string(request.ID)) {
		return nil, errTurnInCall
	}
	if err := checkMirroredHeaders(r.Header, request); err != nil {
		return nil, err
	}
	header = outwardHeaders(ctx, t, header)
	switch {
	case request.ID == nil:
		return m.server.notify(ctx, http.MethodPost, header, encodeMCPMessage(request))
	case slices.Contains(turnlessMethods, request.Method):
		return m.forwardWithoutTurn(ctx, header, request)
	case !slices.Contains(recordedMethods, request.Method) || member(request.Params, "task") != nil:
		return nil, rpcErrorf(codeMethodNotFound, "unsupported", "the proxy cannot record %.100q, or any call that is made as a task, so it was not forwarded", request.Method)
	case noTurn != nil:
		return nil, noTurn
	}
	return m.forwardInTurn(ctx, t, header, request, call)
}

// parseMCPMessage reads a call, or one of clientNotifications, which has no id.
func parseMCPMessage(body []byte) (*rpcRequest, error) {
	request, err := parseRPCRequest(body)
	if err == nil {
		return request, nil
	}
	notification := new(rpcRequest)
	if json.Unmarshal(body, notification) != nil || notification.ID != nil || !slices.Contains(clientNotifications, notification.Method) {
		return nil, err
	}
	return notification, nil
}

// turnHeaders returns the headers by which to find a call's turn. A traceparent in _meta comes
// before the header, because a client that sends from one background task gives every request
// the header of the turn in which it connected.
func turnHeaders(header http.Header, params jsontext.Value) http.Header {
	traceparent := stringMember(params, "_meta", "traceparent")
	if traceparent == "" {
		return header
	}
	return http.Header{"Traceparent": {traceparent}, turnHeader: header.Values(turnHeader)}
}

// checkMirroredHeaders refuses headers that name another call than the body does, since a
// gateway in front of the server may route by them.
func checkMirroredHeaders(header http.Header, request *rpcRequest) error {
	name := stringMember(request.Params, "name")
	if request.Method == "resources/read" {
		name = stringMember(request.Params, "uri")
	}
	for mirror, want := range map[string]string{"Mcp-Method": request.Method, "Mcp-Name": name} {
		for _, value := range header.Values(mirror) {
			if value != want && value != "=?base64?"+base64.StdEncoding.EncodeToString([]byte(want))+"?=" {
				return rpcErrorf(codeHeaderMismatch, "bad_request", "the header %s does not match the body", mirror)
			}
		}
	}
	return nil
}

func (m *mcpRoute) forwardWithoutTurn(ctx context.Context, header http.Header, request *rpcRequest) (*mcpAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(m.limits.IdleTime))
	defer cancel()
	if request.Method == methodInitialize {
		// In a session, each of a client's capabilities lets the server send it requests, such
		// as for sampling. Those would bring the agent content that is not recorded.
		request.Params = withMember(request.Params, "capabilities", jsontext.Value("{}"))
	}
	answer, err := m.server.call(ctx, header, request)
	if err == nil && answer.result != nil && (request.Method == methodInitialize || request.Method == methodDiscover) {
		answer.result = withMember(answer.result, "capabilities", coveredCapabilities(answer.result))
	}
	return answer, err
}

// coveredCapabilities returns those of a server's capabilities that work through the proxy,
// without their options, which are subscriptions and notifications.
func coveredCapabilities(result jsontext.Value) jsontext.Value {
	covered := jsontext.Value("{}")
	for _, name := range []string{"tools", "resources", "prompts", "completions"} {
		if member(result, "capabilities", name) != nil {
			covered = withMember(covered, name, jsontext.Value("{}"))
		}
	}
	return covered
}

// forwardInTurn records a call, makes it if it is allowed, and records what the agent is to get.
func (m *mcpRoute) forwardInTurn(ctx context.Context, t *turn, header http.Header, request *rpcRequest, parsed *carriage.Call) (*mcpAnswer, error) {
	if request.Method == methodCallTool && slices.Contains(recordedMethods, parsed.Tool) {
		return nil, rpcErrorf(codeInvalidParams, "bad_request", "a tool may not be named %s, because its receipt would be that of the method", parsed.Tool)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ended, cancel)()

	rule := m.ruleFor(parsed.Tool)
	if rule != "" {
		m.server.refreshVersion(ctx, header, request)
	}
	// The endpoint is the route's path, because the server's URL may hold a secret.
	tool := receipt.Tool{Name: parsed.Tool, Version: m.server.version(), Endpoint: m.policy.id}
	recorded, err := m.policy.record(t, rule, func(steps *attest.Turn, policy receipt.Policy) (*attest.Call, error) {
		return steps.Call(ctx, attest.ToolCall{Tool: tool, Policy: policy, Arguments: parsed.Arguments, Clear: m.settings.ClearArguments})
	})
	if err != nil {
		return nil, err
	}

	answer, err := m.server.call(ctx, header, request)
	var status int64
	var signed []byte
	if err == nil {
		status, signed, err = answer.normalize()
	}
	if err != nil {
		status = statusOfFailure(ctx)
	}
	// The result is recorded even if the agent has gone.
	if err := recorded.finish(context.WithoutCancel(ctx), status, attest.Statement{Output: signed}); err != nil {
		return nil, err
	}
	return answer, err
}

// ruleFor returns the entry of the allow-list that allows a tool, or "".
func (m *mcpRoute) ruleFor(tool string) string {
	for _, rule := range []string{tool, "*"} {
		if slices.Contains(m.settings.Allow, rule) {
			return rule
		}
	}
	return ""
}
