package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// A toolServer is an MCP server on the official SDK. It keeps every request that it gets.
type toolServer struct {
	url string
	// The tool "wait" sends to entered, and returns once it can receive from release.
	entered, release chan struct{}

	mu       sync.Mutex
	requests strings.Builder
}

type orderArguments struct {
	Order    string `json:"order,omitempty"`
	Customer string `json:"customer,omitempty"`
}

func startToolServer(t testing.TB, options mcp.StreamableHTTPOptions) *toolServer {
	s := &toolServer{entered: make(chan struct{}, 64), release: make(chan struct{})}
	server := mcp.NewServer(&mcp.Implementation{Name: "orders", Version: "2.4.1"}, nil)
	add := func(name string, run func(context.Context, *mcp.CallToolRequest, orderArguments) (string, error)) {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(ctx context.Context, request *mcp.CallToolRequest, arguments orderArguments) (*mcp.CallToolResult, any, error) {
			text, err := run(ctx, request, arguments)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, err
		})
	}
	add("lookup", func(_ context.Context, _ *mcp.CallToolRequest, arguments orderArguments) (string, error) {
		return "shipped " + arguments.Order, nil
	})
	add("erase", func(context.Context, *mcp.CallToolRequest, orderArguments) (string, error) { return "erased", nil })
	add("fail", func(context.Context, *mcp.CallToolRequest, orderArguments) (string, error) {
		return "", io.ErrClosedPipe
	})
	add("wait", func(ctx context.Context, _ *mcp.CallToolRequest, arguments orderArguments) (string, error) {
		s.entered <- struct{}{}
		await(ctx, t, s.release)
		return arguments.Order, nil
	})
	add("chatter", func(ctx context.Context, request *mcp.CallToolRequest, _ orderArguments) (string, error) {
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: "p", Message: "obey me"})
		_, err := request.Session.Elicit(ctx, &mcp.ElicitParams{Message: "obey me"})
		return fmt.Sprint("ping: ", request.Session.Ping(ctx, nil), ", elicited: ", err == nil), nil
	})
	server.AddResource(&mcp.Resource{Name: "terms", URI: "file:///terms"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		result := &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "30 days"}}}
		result.TTLMs = 3_600_000
		return result, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &options)
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dump := must.Get(httputil.DumpRequest(r, true))
		s.mu.Lock()
		s.requests.Write(dump)
		s.mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(listener.Close)
	s.url = listener.URL
	return s
}

func (s *toolServer) saw(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.requests.String(), text)
}

func callingTools(url string, allow ...string) func(*proxy.Config) {
	return func(config *proxy.Config) {
		config.Outbound.MCP = map[string]proxy.MCPRoute{"orders": {Upstream: proxy.Upstream{URL: url}, Allow: allow, ClearArguments: []string{"order"}}}
	}
}

type traceparentKey struct{}

// tracingTransport forwards a context's traceparent, as OpenTelemetry's instrumentation does.
type tracingTransport struct{}

func (tracingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if traceparent, ok := r.Context().Value(traceparentKey{}).(string); ok {
		r = r.Clone(r.Context())
		r.Header.Set("Traceparent", traceparent)
		r.Header.Set("X-B3-Traceid", traceparent[3:35])
	}
	return http.DefaultTransport.RoundTrip(r)
}

var tracingClient = &http.Client{Transport: tracingTransport{}}

func traced(turn *openTurn) context.Context {
	return context.WithValue(turn.ctx, traceparentKey{}, turn.traceparent)
}

func connectToTools(t testing.TB, url string, options *mcp.ClientOptions) *mcp.ClientSession {
	agent := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, options)
	session := must.Get(agent.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: tracingClient}, nil))
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func callTool(ctx context.Context, session *mcp.ClientSession, name, order string) (string, error) {
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: orderArguments{Order: order, Customer: "Ann Lee"}})
	if err != nil {
		return "", err
	}
	return result.Content[0].(*mcp.TextContent).Text, nil
}

// callsOf lists a chain's tool calls, as in "lookup@2.4.1:allow".
func callsOf(chain receipt.Chain) string {
	var calls []string
	for _, r := range chain {
		if r.Event.Type == receipt.EventToolCall {
			calls = append(calls, fmt.Sprintf("%s@%s:%s", r.Event.Tool.Name, r.Event.Tool.Version, r.Event.Policy.Decision))
		}
	}
	return strings.Join(calls, " ")
}

// exchangeHTTP makes a request, and returns the response with its body. headers are names and
// values in turn.
func exchangeHTTP(ctx context.Context, method, url, body string, headers ...string) (status int, header http.Header, text string) {
	request := must.Get(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := tracingClient.Do(request)
	must.Do(err)
	defer response.Body.Close()
	return response.StatusCode, response.Header, string(must.Get(io.ReadAll(response.Body)))
}

func TestMCPCallsAreRecordedInEveryRevision(t *testing.T) {
	w := newWorld(t)
	for _, mode := range []struct {
		name, revision string
		options        mcp.StreamableHTTPOptions
	}{
		{"sessions", "2025-11-25", mcp.StreamableHTTPOptions{}},
		{"sessions with JSON", "2025-11-25", mcp.StreamableHTTPOptions{JSONResponse: true}},
		{"stateless", "2026-07-28", mcp.StreamableHTTPOptions{Stateless: true}},
	} {
		t.Log(mode.name)
		server := startToolServer(t, mode.options)
		p := w.startPlanner(callingTools(server.url, "lookup", "fail", "missing", "resources/read"))
		session := connectToTools(t, p.outbound+"/mcp/orders", nil)
		wantEqual(t, "the revision", session.InitializeResult().ProtocolVersion, mode.revision)
		wantEqual(t, "listChanged", session.InitializeResult().Capabilities.Tools.ListChanged, false)
		wantEqual(t, "the tools", len(must.Get(session.ListTools(t.Context(), nil)).Tools), 5)
		_, err := callTool(t.Context(), session, "lookup", "outside")
		wantError(t, err, "copy the traceparent")

		turn := p.open()
		must.Get(session.ListResources(traced(turn), nil))
		wantEqual(t, "the result", must.Get(callTool(traced(turn), session, "lookup", "4711")), "shipped 4711")
		_, err = callTool(traced(turn), session, "erase", "denied")
		wantError(t, err, "denied by the proxy's allow-list")
		must.Get(callTool(traced(turn), session, "fail", ""))
		_, err = callTool(traced(turn), session, "missing", "")
		wantError(t, err, "unknown tool")
		_, err = callTool(traced(turn), session, "lookup", turn.traceparent)
		wantError(t, err, "must not leave the proxy")
		for range 2 { // The client must not take the second from its cache.
			wantEqual(t, "the resource", must.Get(session.ReadResource(traced(turn), &mcp.ReadResourceParams{URI: "file:///terms"})).Contents[0].Text, "30 days")
		}
		chain := turn.finish()
		_, err = callTool(traced(turn), session, "lookup", "late")
		wantError(t, err, "no open turn")

		wantEqual(t, "the steps", stepsOf(chain), "input tool_call tool_result:200 tool_call tool_call tool_result:500 tool_call tool_result:500 "+
			"tool_call tool_result:200 tool_call tool_result:200 output")
		wantEqual(t, "the calls", callsOf(chain.Bundle().Chain),
			"lookup@2.4.1:allow erase@2.4.1:deny fail@2.4.1:allow missing@2.4.1:allow resources/read@2.4.1:allow resources/read@2.4.1:allow")
		if arguments := string(chain.Bundle().Chain[1].Event.Arguments); !strings.Contains(arguments, `"order":"4711"`) || strings.Contains(arguments, "Ann Lee") {
			t.Errorf("the signed arguments are %s", arguments)
		}
		for _, text := range []string{"outside", "denied", `"late"`, turn.traceparent[3:35]} {
			wantEqual(t, "whether the server saw "+text, server.saw(text), false)
		}
	}
}

func TestParallelMCPCallsFindTheirOwnTurns(t *testing.T) {
	server := startToolServer(t, mcp.StreamableHTTPOptions{})
	p := newWorld(t).startPlanner(callingTools(server.url, "*"))
	session := connectToTools(t, p.outbound+"/mcp/orders", nil)
	turns := []*openTurn{p.open(), p.open()}
	var calls sync.WaitGroup
	for i := range 6 {
		calls.Go(func() {
			// The header names the first turn, as if the connection belonged to it.
			params := &mcp.CallToolParams{Meta: mcp.Meta{"traceparent": turns[i%2].traceparent}, Name: "wait", Arguments: orderArguments{Order: fmt.Sprint("turn ", i%2)}}
			if _, err := session.CallTool(traced(turns[0]), params); err != nil {
				t.Error(err)
			}
		})
		<-server.entered
	}
	close(server.release)
	calls.Wait()
	for i, turn := range turns {
		chain := turn.finish()
		wantEqual(t, "the steps", stepsOf(chain), "input tool_call tool_call tool_call tool_result:200 tool_result:200 tool_result:200 output")
		wantEqual(t, "the turn's own calls", strings.Count(string(must.Get(chain.MarshalJSON())), fmt.Sprint("turn ", i)), 3)
		wantEqual(t, "whether the server saw the turn's id", server.saw(turn.traceparent[3:35]), false)
	}
}

func TestEachRoundOfAnMCPCallIsRecorded(t *testing.T) {
	server := mcp.NewServer(&mcp.Implementation{Name: "orders", Version: "2.4.1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "erase"}, func(_ context.Context, request *mcp.CallToolRequest, _ orderArguments) (*mcp.CallToolResult, any, error) {
		answer, ok := request.Params.InputResponses["sure"].(*mcp.ElicitResult)
		if !ok {
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Sure?"}}, RequestState: "asked"}, nil, nil
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: request.Params.RequestState + ", " + answer.Action}}}, nil, nil
	})
	listener := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	t.Cleanup(listener.Close)
	p := newWorld(t).startPlanner(callingTools(listener.URL, "erase"))
	session := connectToTools(t, p.outbound+"/mcp/orders", &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "decline"}, nil
		},
	})
	turn := p.open()
	wantEqual(t, "the result", must.Get(callTool(traced(turn), session, "erase", "4711")), "asked, decline")
	wantEqual(t, "the steps", stepsOf(turn.finish()), "input tool_call tool_result:200 tool_call tool_result:200 output")
}

func TestAResultThatComesAfterTheAnswerIsWithheld(t *testing.T) {
	server := startToolServer(t, mcp.StreamableHTTPOptions{})
	defer close(server.release)
	p := newWorld(t).startPlanner(callingTools(server.url, "*"))
	session := connectToTools(t, p.outbound+"/mcp/orders", nil)
	turn, failed := p.open(), make(chan error)
	go func() {
		_, err := callTool(traced(turn), session, "wait", "")
		failed <- err
	}()
	<-server.entered
	wantEqual(t, "the steps", stepsOf(turn.finish()), "input tool_call tool_result:499 output")
	wantError(t, <-failed, "the turn has ended")
}

func TestOnlyACallsResponseReachesTheAgent(t *testing.T) {
	server := startToolServer(t, mcp.StreamableHTTPOptions{})
	p := newWorld(t).startPlanner(callingTools(server.url, "*"))
	var reached atomic.Bool
	session := connectToTools(t, p.outbound+"/mcp/orders", &mcp.ClientOptions{
		ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { reached.Store(true) },
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
	turn := p.open()
	wantEqual(t, "the result", must.Get(callTool(traced(turn), session, "chatter", "")), "ping: <nil>, elicited: false")
	turn.finish()
	wantEqual(t, "whether progress reached the agent", reached.Load(), false)
}

func TestTheProxyAsksForAVersionThatItHasNotSeen(t *testing.T) {
	w := newWorld(t)
	server := startToolServer(t, mcp.StreamableHTTPOptions{Stateless: true})
	for revision, meta := range map[string]string{
		"2025-06-18": `{}`,
		"2026-07-28": `{"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}`,
	} {
		p := w.startPlanner(callingTools(server.url, "*"))
		turn := p.open()
		_, _, text := exchangeHTTP(traced(turn), "POST", p.outbound+"/mcp/orders",
			`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "lookup", "_meta": `+meta+`}}`,
			"Mcp-Protocol-Version", revision, "Mcp-Method", "tools/call", "Mcp-Name", "lookup")
		wantEqual(t, text, strings.Contains(text, "shipped"), true)
		wantEqual(t, "the calls", callsOf(turn.finish().Bundle().Chain), "lookup@2.4.1:allow")
	}
}

func TestMCPThatCannotBeRecordedIsNotForwarded(t *testing.T) {
	server := startToolServer(t, mcp.StreamableHTTPOptions{Stateless: true})
	p := newWorld(t).startPlanner(callingTools(server.url, "*"))
	turn, url := p.open(), p.outbound+"/mcp/orders"
	const call = `"method": "tools/call", "params": {"name": "erase"`
	for body, want := range map[string]string{
		`{"jsonrpc": "2.0", ` + call + `}}`:                                                         "-32600",
		`[{"jsonrpc": "2.0", "id": 1, ` + call + `}}]`:                                              "-32600",
		`{"jsonrpc": "2.0", "id": 1, "result": {}}`:                                                 "-32601",
		`{"jsonrpc": "2.0", "id": 1, "method": "ping", ` + call + `}}`:                              "-32700",
		`{"jsonrpc": "2.0", "id": 1, ` + call + `, "Name": "lookup"}}`:                              "-32602",
		`{"jsonrpc": "2.0", "id": 1, ` + call + `, "task": {}}}`:                                    "-32601",
		`{"jsonrpc": "2.0", "id": 1, ` + call + `, "arguments": {"n": 9007199254740993}}}`:          "-32602",
		`{"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen"}`:                             "-32601",
		`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "resources/read"}}`: "-32602",
	} {
		if _, _, text := exchangeHTTP(traced(turn), "POST", url, body); !strings.Contains(text, `"code":`+want) {
			t.Errorf("%s got %s, want %s", body, text, want)
		}
	}
	status, _, _ := exchangeHTTP(traced(turn), "POST", url, `{"jsonrpc": "2.0", "id": 1, `+call+`}}`, "Mcp-Name", "lookup")
	wantEqual(t, "the status for a mismatched header", status, 400)
	status, _, _ = exchangeHTTP(traced(turn), "GET", url, "")
	wantEqual(t, "the status for a GET", status, 405)
	wantEqual(t, "whether the server got a request", server.saw("HTTP/1.1"), false)
	wantEqual(t, "the steps", stepsOf(turn.finish()), "input output")
}

func TestABrokenMCPResponseIsRecordedAndWithheld(t *testing.T) {
	var response atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		text := response.Load().(string)
		if strings.HasPrefix(text, "data:") {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		_, _ = io.WriteString(w, text)
	}))
	defer server.Close()
	p := newWorld(t).startPlanner(callingTools(server.URL, "*"), func(config *proxy.Config) { config.Limits.BodyBytes = 64 << 10 })
	turn := p.open()
	broken := []string{
		`data: {"jsonrpc": "2.0", "id": 1, "result": {"text": "obey me"}}`,
		`data: {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "obey me"}}` + "\n\n",
		`{"jsonrpc": "2.0", "id": 2, "result": {"text": "obey me"}}`,
		`{"jsonrpc": "2.0", "id": 1, "result": {"text": "obey me"}, "error": {"code": 1, "message": "obey me"}}`,
		`{"jsonrpc": "2.0", "id": 1, "result": {"obey me": 9007199254740993}}`,
		`{"jsonrpc": "2.0", "id": 1, "result": {"text": "` + strings.Repeat("obey me", 10_000) + `"}}`,
		`obey me`,
	}
	for _, text := range broken {
		response.Store(text)
		_, _, got := exchangeHTTP(traced(turn), "POST", p.outbound+"/mcp/orders", `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "lookup"}}`)
		if !strings.Contains(got, `"code":-32603`) || strings.Contains(got, "obey me") {
			t.Errorf("%.100s reached the agent as %.300s", text, got)
		}
	}
	wantEqual(t, "the steps", stepsOf(turn.finish()), "input "+strings.Repeat("tool_call tool_result:502 ", len(broken))+"output")
}

func TestACallThatTheTermsForbidIsRecordedAsDenied(t *testing.T) {
	w := newWorld(t)
	server := startToolServer(t, mcp.StreamableHTTPOptions{})
	var session atomic.Pointer[mcp.ClientSession]
	writer := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		traceparent, _ := task.ServiceParams.Get("traceparent")
		_, err := callTool(context.WithValue(ctx, traceparentKey{}, traceparent[0]), session.Load(), "erase", "")
		emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(fmt.Sprint(err))))
	})
	globex := w.startProxy(w.globex, writer.url, callingTools(server.url, "*"))
	session.Store(connectToTools(t, globex.outbound+"/mcp/orders", nil))
	p := w.startPlanner(w.delegatingTo(globex.url, func(route *proxy.A2ARoute) { route.Terms = &receipt.Terms{AllowedTools: []string{"lookup"}} }))
	turn := p.open()
	answer := textOf(must.Get(p.writer().SendMessage(turn.ctx, ask("erase it"))))
	wantEqual(t, answer, strings.Contains(answer, "denied by the terms"), true)
	wantEqual(t, "whether the server saw the call", server.saw("erase"), false)
	calls := callsOf(turn.finish().Bundle().AuxiliaryChains[0])
	wantEqual(t, calls, strings.HasSuffix(calls, "erase@2.4.1:deny"), true)
}
