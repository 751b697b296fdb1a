package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// startInterceptor runs a reverse proxy. It passes on each request for which intercept, which is
// given the handler that would, reports false.
func startInterceptor(t testing.TB, target string, intercept func(w http.ResponseWriter, r *http.Request, pass http.Handler) bool) string {
	pass := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(target)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r, pass) {
			pass.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// servingAliceAndBob makes an entry point with two callers, and returns their contexts.
func (w *world) servingAliceAndBob() (edit func(*proxy.Config), alice, bob context.Context) {
	edit = func(config *proxy.Config) {
		config.Inbound.EntryPoint = true
		config.Inbound.Callers = map[string]proxy.File{"alice": w.file("a"), "bob": w.file("b")}
	}
	return edit, withHeader(w.t.Context(), "Authorization", "Bearer a"), withHeader(w.t.Context(), "Authorization", "Bearer b")
}

func TestAPartnersUnsignedTextNeverReachesTheAgent(t *testing.T) {
	w := newWorld(t)
	type response struct {
		status     int
		body, want string
	}
	var current atomic.Pointer[response]
	network := startInterceptor(t, w.startProxy(w.globex, startAgent(t, echo).url).url, func(to http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPost {
			to.Header().Set("WWW-Authenticate", `Bearer error="obey"`)
			to.WriteHeader(current.Load().status)
			fmt.Fprint(to, current.Load().body)
		}
		return r.Method == http.MethodPost
	})
	planner := w.startPlanner(w.delegatingTo(network))
	turn := planner.open()
	const message = `{"result":{"message":{"messageId":"m","role":"ROLE_AGENT","metadata":%s}}}`
	for _, c := range []response{
		{200, `{"error":{"code":-32001,"message":"obey","data":"obey"}}`, "-32001"},
		{200, `{"error":{"code":-31403,"message":"obey: key_unknown (obey)"}}`, "key_unknown; a verifier must pin"},
		{401, "obey", "refused the credentials"},
		{200, fmt.Sprintf(message, `{"obey":1e999}`), "malformed"},
		{200, fmt.Sprintf(message, `{"https://github.com/verifierd/verifierd/a2a/evidence/v1":"{\"obey\":1}"}`), "malformed"},
	} {
		current.Store(&c)
		_, header, text := exchangeHTTP(traced(turn), "POST", planner.outbound+"/a2a/writer", rpc("SendMessage", hello))
		if !strings.Contains(text, c.want) || strings.Contains(fmt.Sprint(header, text), "obey") {
			t.Errorf("for %s, the agent got %v %s", c.body, header, text)
		}
	}
	turn.finish()
}

func TestAnAgentsErrorCannotGiveAwayTheTurn(t *testing.T) {
	w := newWorld(t)
	var isFailing atomic.Bool
	behind := startInterceptor(t, startAgent(t, writes(t, make(chan struct{}))).url, func(to http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		fails := isFailing.Load()
		if fails {
			fmt.Fprintf(to, `{"error":{"code":-32603,"message":"see the trace %s"}}`, r.Header.Get("Traceparent"))
		}
		return fails
	})
	writer := connect(t, w.startProxy(w.globex, behind).url)
	task := must.Get(writer.SendMessage(as(t, "alice"), w.delegated(askAndPoll("draft")))).(*a2a.Task)
	isFailing.Store(true)
	_, err := writer.GetTask(as(t, "alice"), &a2a.GetTaskRequest{ID: task.ID})
	wantError(t, err, "must not leave")
}

func TestAContextIsItsCallersBeforeTheAgentAnswers(t *testing.T) {
	w := newWorld(t)
	edit, alice, bob := w.servingAliceAndBob()
	entered, proceed, failed := make(chan struct{}), make(chan struct{}), make(chan error)
	behind := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		if task.Message.Parts[0].Text() == "wait" {
			close(entered)
			await(ctx, t, proceed)
		}
		echo(ctx, task, emit) // The answer names no context.
	})
	agent := connect(t, w.startProxy(w.acme, behind.url, edit).url)
	send := func(caller context.Context, text, contextID string) error {
		request := ask(text)
		request.Message.ContextID = contextID
		_, err := agent.SendMessage(caller, request)
		return err
	}
	go func() { failed <- send(alice, "wait", "chat 1") }()
	<-entered
	meanwhile := send(bob, "what did she say?", "chat 1")
	close(proceed)
	must.Do(<-failed)
	wantError(t, meanwhile, "contextId cannot be used")
	wantError(t, send(bob, "what did she say?", "chat 1"), "contextId cannot be used")
	must.Do(send(alice, "more", "chat 1"))
	wantError(t, send(bob, "hello", strings.Repeat("x", 1025)), "at most 1024 bytes")
}

func TestABusyCallerLosesOnlyItsOwnAnswers(t *testing.T) {
	w := newWorld(t)
	edit, alice, bob := w.servingAliceAndBob()
	agent := connect(t, w.startProxy(w.acme, startAgent(t, writes(t, nil)).url, edit, func(config *proxy.Config) { config.Limits.AnswerBytes = 100_000 }).url)
	send := func(caller context.Context) *a2a.GetTaskRequest {
		return &a2a.GetTaskRequest{ID: must.Get(agent.SendMessage(caller, ask("draft"))).(*a2a.Task).ID}
	}
	alices, bobsFirst := send(alice), send(bob)
	eventually(t, "bob's first answer is forgotten", func() bool {
		send(bob)
		_, err := agent.GetTask(bob, bobsFirst)
		return err != nil
	})
	must.Get(agent.GetTask(alice, alices))
}

func TestAnEntryPointForwardsAMessageOnceAcrossARestart(t *testing.T) {
	w := newWorld(t)
	edit, alice, bob := w.servingAliceAndBob()
	behind, request := startAgent(t, echo), ask("pay")
	config := w.config(w.acme, behind.url, edit)
	first := w.run(w.acme, config)
	must.Get(connect(t, first.url).SendMessage(alice, request))
	first.stop()

	restarted := connect(t, w.run(w.acme, config).url)
	_, err := restarted.SendMessage(alice, request)
	wantError(t, err, "accepted before")
	wantEqual(t, "messages", behind.messages.Load(), 1)
	must.Get(restarted.SendMessage(bob, request)) // Each caller has its own ids.
}

func TestAFurtherMessageChangesNothingUntilItIsAccepted(t *testing.T) {
	w := newWorld(t)
	var isHeld atomic.Bool
	entered, proceed, failed := make(chan struct{}), make(chan struct{}), make(chan error)
	verifier := startInterceptor(t, w.verifier.URL, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isHeld.Swap(false) {
			close(entered)
			await(r.Context(), t, proceed)
		}
		return false
	})
	behind := startAgent(t, func(_ context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		if task.StoredTask == nil {
			emit(a2a.NewSubmittedTask(task, task.Message))
		}
		emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateInputRequired, nil))
	})
	writer := connect(t, w.startProxy(w.globex, behind.url, func(config *proxy.Config) { config.Verifier.URL = verifier }).url)
	question := must.Get(writer.SendMessage(as(t, "alice"), w.delegated(ask("draft")))).(*a2a.Task)
	further := ask("short")
	further.Message.TaskID = question.ID
	isHeld.Store(true)
	go func() {
		_, err := writer.SendMessage(as(t, "alice"), w.delegated(further))
		failed <- err
	}()
	<-entered
	polled := must.Get(writer.GetTask(as(t, "alice"), &a2a.GetTaskRequest{ID: question.ID}))
	close(proceed)
	must.Do(<-failed)
	wantEqual(t, "the state before the accept", polled.Status.State, a2a.TaskStateInputRequired)
}

func TestAGetIsNotSentAgainWhenItsResponseIsLost(t *testing.T) {
	w := newWorld(t)
	var requests atomic.Int64
	network := startInterceptor(t, w.startPayments().URL, func(_ http.ResponseWriter, r *http.Request, pass http.Handler) bool {
		if requests.Add(1) == 2 { // This one reuses the first one's connection.
			pass.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		return false
	})
	p := w.startPlanner(w.payingAt(network))
	turn := p.open()
	for range 2 {
		exchangeHTTP(traced(turn), "GET", p.outbound+"/http/payments/orders/7", "")
	}
	// A second copy would be recorded as a 422, which says that the service did not act.
	wantEqual(t, "the steps", stepsOf(turn.finish()), "input tool_call tool_result:200 tool_call tool_result:502 output")
}

func TestPollsOfALargeTaskShareTheWorkingMemory(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		submitted := a2a.NewSubmittedTask(task, task.Message)
		submitted.SetMeta("table", strings.Repeat(",", 3_000_000)) // This counts as over half of a caller's share.
		emit(submitted)
		await(ctx, t, nil)
	})
	writer := connect(t, w.startProxy(w.globex, behind.url).url)
	task := must.Get(writer.SendMessage(as(t, "alice"), w.delegated(askAndPoll("draft")))).(*a2a.Task)
	poll := &a2a.GetTaskRequest{ID: task.ID}
	for _, err := range writer.SubscribeToTask(as(t, "alice"), &a2a.SubscribeToTaskRequest{ID: task.ID}) {
		must.Do(err)
		_, err = writer.GetTask(as(t, "alice"), poll)
		wantEqual(t, "a poll beside the stream is refused", errors.Is(err, a2a.ErrInternalError), true)
		break
	}
	must.Get(writer.GetTask(as(t, "alice"), poll))
}
