package proxy_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

const hello = `{"message":{"messageId":"m1","role":"ROLE_USER","parts":[{"text":"hello"}]}}`

func rpc(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
}

// post returns nil for a JSON-RPC result, and otherwise an error with the status and the code.
func post(t testing.TB, url, body string, headers ...string) error {
	request := must.Get(http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must.Do(err)
	defer response.Body.Close()
	var decoded struct {
		Result any
		Error  struct {
			Code    int
			Message string
		}
	}
	if json.NewDecoder(response.Body).Decode(&decoded) == nil && decoded.Result != nil {
		return nil
	}
	return fmt.Errorf("HTTP %d, code %d: %s", response.StatusCode, decoded.Error.Code, decoded.Error.Message)
}

func as(t testing.TB, secret string) context.Context {
	return withHeader(t.Context(), "Verifierd-Caller", secret)
}

func TestCardOffersOnlyWhatIsCovered(t *testing.T) {
	w := newWorld(t)
	writer := w.startProxy(w.globex, startAgent(t, echo).url, func(config *proxy.Config) {
		config.Inbound.PublicURL = "https://agents.example/writer"
		config.Inbound.Callers = map[string]proxy.File{"acme": w.file("secret")}
	})
	card := must.Get(agentcard.DefaultResolver.Resolve(t.Context(), writer.url))
	wantEqual(t, "name", card.Name, "Test agent")
	wantEqual(t, "interfaces", len(card.SupportedInterfaces), 1)
	wantEqual(t, "interface", *card.SupportedInterfaces[0], *a2a.NewAgentInterface("https://agents.example/writer", a2a.TransportProtocolJSONRPC))
	offers := card.Capabilities
	if !offers.Streaming || offers.PushNotifications || offers.ExtendedAgentCard || card.Signatures != nil {
		t.Errorf("the card is %+v", card)
	}
	wantEqual(t, "extension", fmt.Sprint(offers.Extensions), fmt.Sprint([]a2a.AgentExtension{carriage.Extension(true)}))
	wantEqual(t, "scheme", card.SecuritySchemes["bearer"].(a2a.HTTPAuthSecurityScheme).Scheme, "Bearer")
	wantEqual(t, "requirements", len(card.SecurityRequirements), 1)
}

func TestUncoveredCallsAreRefused(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, echo)
	entry := w.startProxy(w.acme, behind.url, asEntryPoint, func(config *proxy.Config) { config.Limits.BodyBytes = 2000 })
	push := strings.Replace(hello, "{", `{"configuration":{"taskPushNotificationConfig":{"url":"https://example.com"}},`, 1)
	for _, c := range []struct{ body, want string }{
		{rpc("SendMessage", push), "-32003"},
		{rpc("CreateTaskPushNotificationConfig", "{}"), "-32003"},
		{rpc("ListTasks", "{}"), "-32004"},
		{rpc("GetExtendedAgentCard", "{}"), "-32004"},
		{rpc("message/send", hello), "-32601"},
		{rpc("SendMessage", "{}"), "-32602"},
		{rpc("GetTask", `{"id":"unknown"}`), "-32001"},
		{"[" + rpc("SendMessage", hello) + "]", "-32600"},
		{`{"jsonrpc":"2.0","method":"SendMessage","params":` + hello + "}", "-32600"},
		{`{"jsonrpc":"2.0","id":1,"method":"GetTask","method":"SendMessage"}`, "-32700"},
		{"", "-32700"},
		{rpc("SendMessage", hello) + strings.Repeat(" ", 2000), "-32600"},
	} {
		wantError(t, post(t, entry.url, c.body), c.want)
	}
	send := rpc("SendMessage", hello)
	wantError(t, post(t, entry.url, send, "A2A-Version", "0.3"), "-32009")
	wantError(t, post(t, entry.url, send, "Origin", "https://example.com"), "HTTP 403")
	wantError(t, post(t, entry.url+"/rest/message:send", hello), "HTTP 404")
	wantEqual(t, "messages", behind.messages.Load(), 0)
	for range 2 {
		must.Do(post(t, entry.url, send))
	}
	wantEqual(t, "messages after a send and its retry", behind.messages.Load(), 1)
}

func TestTaskReachesTheAgentOnlyAfterAnAccept(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, echo)
	closed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	defer closed.Close()
	for want, n := range map[string]*node{
		"expectation_failed":      w.startProxy(w.globex, behind.url, expecting(api.Expect{ParentDeployer: new("initech")})),
		"must pin every deployer": w.startProxy(must.Get(attest.GenerateSigner("globex")), behind.url),
		"gave no verdict":         w.startProxy(w.globex, behind.url, func(config *proxy.Config) { config.Verifier.URL = closed.URL }),
		"system_id":               w.startProxy(w.globex, behind.url, func(config *proxy.Config) { config.System = "editor" }),
	} {
		_, err := connect(t, n.url).SendMessage(t.Context(), w.delegated(ask("draft")))
		wantError(t, err, want)
		wantEqual(t, "no turn is left open", n.hasMetric("attest_proxy_open_turns 0"), true)
	}
	wantEqual(t, "messages", behind.messages.Load(), 0)
}

func TestTaskIsForwardedOnceAndBoundToItsCaller(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, writes(t, nil))
	config := w.config(w.globex, behind.url)
	first := w.run(w.globex, config)
	writer, request := connect(t, first.url), w.delegated(ask("draft"))
	task := must.Get(writer.SendMessage(as(t, "alice"), request)).(*a2a.Task)
	answer := w.accept(task).Leaf().ID

	poll := &a2a.GetTaskRequest{ID: task.ID}
	wantEqual(t, "polled", w.accept(must.Get(writer.GetTask(as(t, "alice"), poll))).Leaf().ID, answer)
	wantEqual(t, "retried", w.accept(must.Get(writer.SendMessage(as(t, "alice"), request))).Leaf().ID, answer)
	for _, stranger := range []context.Context{t.Context(), as(t, "bob")} {
		_, err := writer.SendMessage(stranger, request)
		wantError(t, err, "nonce_replayed")
		_, err = writer.GetTask(stranger, poll)
		wantEqual(t, "the poll is refused", errors.Is(err, a2a.ErrTaskNotFound), true)
	}
	_, err := writer.SendMessage(t.Context(), w.delegated(askAndPoll("draft")))
	wantError(t, err, "Verifierd-Caller")

	first.stop()
	restarted := connect(t, w.run(w.globex, config).url)
	_, err = restarted.SendMessage(as(t, "alice"), request)
	wantError(t, err, "nonce_replayed")
	_, err = restarted.GetTask(as(t, "alice"), poll)
	wantError(t, err, "restarted")
	wantEqual(t, "messages", behind.messages.Load(), 1)
}

func TestCallersKeepToTheirOwnConversations(t *testing.T) {
	w := newWorld(t)
	entry := w.startProxy(w.acme, startAgent(t, writes(t, nil)).url, asEntryPoint, func(config *proxy.Config) {
		config.Inbound.Callers = map[string]proxy.File{"alice": w.file("a"), "bob": w.file("b")}
	})
	wantError(t, post(t, entry.url, rpc("SendMessage", hello), "Authorization", "Bearer c"), "HTTP 401")
	alice, bob := withHeader(t.Context(), "Authorization", "Bearer a"), withHeader(t.Context(), "Authorization", "Bearer b")
	agent := connect(t, entry.url)
	task := must.Get(agent.SendMessage(alice, ask("draft"))).(*a2a.Task)
	inContext, referring, continuing := ask("more"), ask("more"), ask("more")
	inContext.Message.ContextID = task.ContextID
	referring.Message.ReferenceTasks = []a2a.TaskID{task.ID}
	continuing.Message.TaskID = task.ID
	for want, request := range map[string]*a2a.SendMessageRequest{"contextId": inContext, "another caller's": referring, "task is unknown": continuing} {
		_, err := agent.SendMessage(bob, request)
		wantError(t, err, want)
	}
	must.Get(agent.SendMessage(alice, inContext))
	must.Get(agent.SendMessage(alice, referring))
}

func TestEachFurtherMessageHasItsOwnTurn(t *testing.T) {
	w := newWorld(t)
	proceed := make(chan struct{})
	behind := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		if task.StoredTask == nil {
			emit(a2a.NewSubmittedTask(task, task.Message))
			emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateInputRequired, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("how long?"))))
			return
		}
		// The task keeps its old status until the agent has finished.
		emit(a2a.NewArtifactEvent(task, a2a.NewTextPart("short")))
		await(ctx, t, proceed)
		emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil))
	})
	writer, alice := connect(t, w.startProxy(w.globex, behind.url).url), as(t, "alice")
	question := must.Get(writer.SendMessage(alice, w.delegated(ask("draft")))).(*a2a.Task)
	wantEqual(t, "state", question.Status.State, a2a.TaskStateInputRequired)
	first := w.accept(question)
	_, err := writer.CancelTask(alice, &a2a.CancelTaskRequest{ID: question.ID})
	wantEqual(t, "canceling is refused", errors.Is(err, a2a.ErrTaskNotCancelable), true)

	further := askAndPoll("short")
	further.Message.TaskID = question.ID
	_, err = writer.SendMessage(alice, further)
	wantEqual(t, "a message with no delegation is refused", errors.Is(err, a2a.ErrExtensionSupportRequired), true)
	mistaken := ask("short")
	mistaken.Message.TaskID = question.ID
	mistaken.Message.ContextID = "wrong"
	_, err = writer.SendMessage(alice, w.delegated(mistaken))
	wantError(t, err, "unsigned error from the agent")

	poll := func() *a2a.Task { return must.Get(writer.GetTask(alice, &a2a.GetTaskRequest{ID: question.ID})) }
	for _, task := range []*a2a.Task{must.Get(writer.SendMessage(alice, w.delegated(further))).(*a2a.Task), poll()} {
		wantEqual(t, "the state while the old question stands", task.Status.State, a2a.TaskStateSubmitted)
	}
	_, err = writer.SendMessage(alice, w.delegated(further))
	wantError(t, err, "only after it has answered")

	close(proceed)
	eventually(t, "the task is done", func() bool { return poll().Status.State.Terminal() })
	wantEqual(t, "both answers close one turn", w.accept(poll()).Leaf().InstanceID == first.Leaf().InstanceID, false)
	wantEqual(t, "messages", behind.messages.Load(), 2)
}

func TestCallerThatLeavesGetsTheAnswerWithARetry(t *testing.T) {
	w := newWorld(t)
	proceed := make(chan struct{})
	behind := startAgent(t, writes(t, proceed))
	n := w.startProxy(w.globex, behind.url)
	writer, request := connect(t, n.url), w.delegated(ask("draft"))
	for _, err := range writer.SendStreamingMessage(as(t, "alice"), request) {
		must.Do(err)
		break
	}
	close(proceed)
	answer := must.Get(writer.SendMessage(as(t, "alice"), request))
	w.accept(answer)
	wantEqual(t, "answer", textOf(answer), "one two three")
	wantEqual(t, "messages", behind.messages.Load(), 1)
}

func TestToolCalledDuringAStreamIsInTheAnswer(t *testing.T) {
	w := newWorld(t)
	traceparent, proceed := make(chan string, 1), make(chan struct{})
	behind := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		values, _ := task.ServiceParams.Get("traceparent")
		traceparent <- values[0]
		writes(t, proceed)(ctx, task, emit)
	})
	n := w.startProxy(w.acme, behind.url, asEntryPoint, w.delegatingTo(w.startProxy(w.globex, startAgent(t, echo).url).url),
		func(config *proxy.Config) { config.Inbound.Deposit = true })
	var last a2a.Event
	for event, err := range connect(t, n.url).SendStreamingMessage(t.Context(), ask("plan")) {
		must.Do(err)
		if last == nil {
			must.Do(post(t, n.outbound+"/a2a/writer", rpc("SendMessage", hello), "traceparent", <-traceparent))
			close(proceed)
		}
		last = event
	}
	_, evidence, err := carriage.ParseEvent(must.Get(json.Marshal(a2a.StreamResponse{Event: last})))
	must.Do(err)
	wantEqual(t, "the answer was deposited", must.Get(w.admin.History(t.Context(), evidence.Chain.Leaf().ID, 10)).Valid, true)
	wantEqual(t, "steps", stepsOf(w.accept(last)), joined)
}

func TestProgressCannotGiveAwayTheTurn(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, func(_ context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		traceparent, _ := task.ServiceParams.Get("traceparent")
		submitted := a2a.NewSubmittedTask(task, task.Message)
		submitted.SetMeta("trace", traceparent[0])
		emit(submitted)
	})
	_, err := fold(connect(t, w.startProxy(w.globex, behind.url).url).SendStreamingMessage(t.Context(), w.delegated(ask("draft"))), nil)
	wantError(t, err, "must not leave")
}

func TestTurnsAndAnswersAreBounded(t *testing.T) {
	w := newWorld(t)
	limited := func(behave behaviour, limits proxy.Limits) *node {
		return w.startProxy(w.globex, startAgent(t, behave).url, func(config *proxy.Config) { config.Limits = limits })
	}
	t.Run("open turns", func(t *testing.T) {
		writer := connect(t, limited(writes(t, make(chan struct{})), proxy.Limits{OpenTurns: 1}).url)
		task := must.Get(writer.SendMessage(as(t, "alice"), w.delegated(askAndPoll("first")))).(*a2a.Task)
		second := w.delegated(askAndPoll("second"))
		_, err := writer.SendMessage(as(t, "alice"), second)
		wantError(t, err, "limits.open_turns")
		must.Get(writer.CancelTask(as(t, "alice"), &a2a.CancelTaskRequest{ID: task.ID}))
		must.Get(writer.SendMessage(as(t, "alice"), second)) // The refusal did not spend it.
	})
	t.Run("idle time", func(t *testing.T) {
		n := limited(writes(t, make(chan struct{})), proxy.Limits{IdleTime: proxy.Duration(50 * time.Millisecond)})
		_, err := connect(t, n.url).SendMessage(t.Context(), w.delegated(ask("draft")))
		wantError(t, err, "limits.idle_time")
		wantEqual(t, "no turn is left open", n.hasMetric("attest_proxy_open_turns 0"), true)
	})
	t.Run("kept answers", func(t *testing.T) {
		for _, limits := range []proxy.Limits{{AnswerBytes: 1}, {AnswerTime: 1}} {
			writer := connect(t, limited(writes(t, nil), limits).url)
			task := must.Get(writer.SendMessage(as(t, "alice"), w.delegated(ask("draft")))).(*a2a.Task)
			eventually(t, "the answer is forgotten", func() bool {
				_, err := writer.GetTask(as(t, "alice"), &a2a.GetTaskRequest{ID: task.ID})
				return errors.Is(err, a2a.ErrTaskNotFound)
			})
		}
	})
	t.Run("the agent's response", func(t *testing.T) {
		large := func(_ context.Context, _ *a2asrv.ExecutorContext, emit func(a2a.Event)) {
			emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(strings.Repeat("x", 20_000))))
		}
		writer := connect(t, limited(large, proxy.Limits{BodyBytes: 10_000}).url)
		_, err := writer.SendMessage(t.Context(), w.delegated(ask("draft")))
		wantError(t, err, "limits.body_bytes")
		_, err = fold(writer.SendStreamingMessage(t.Context(), w.delegated(ask("draft"))), nil)
		wantError(t, err, "limits.body_bytes")
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	w := newWorld(t)
	for want, edit := range map[string]func(*proxy.Config){
		"system is missing":                      func(c *proxy.Config) { c.System = "" },
		"inbound.agent.url must look like":       func(c *proxy.Config) { c.Inbound.Agent.URL = "localhost:9000" },
		"inbound.verifier_token_file is missing": func(c *proxy.Config) { c.Inbound.VerifierTokenFile = "" },
		"inbound.expect cannot have event":       func(c *proxy.Config) { c.Inbound.Expect.Event = new(receipt.EventOutput) },
		"limits.body_bytes":                      func(c *proxy.Config) { c.Limits.BodyBytes = -1 },
		"outbound.a2a.writer.deployer":           w.delegatingTo("http://127.0.0.1", func(route *proxy.A2ARoute) { route.Deployer = "" }),
		"have the same token":                    func(c *proxy.Config) { c.Inbound.Callers = map[string]proxy.File{"a": w.file("t"), "b": w.file("t")} },
		"needs inbound.callers": func(c *proxy.Config) {
			c.Inbound.EntryPoint = true
			c.Inbound.Listen = ":0"
		},
	} {
		_, err := proxy.New(w.config(w.acme, "http://127.0.0.1", edit), proxy.Options{Signer: w.acme})
		wantError(t, err, want)
	}
}
