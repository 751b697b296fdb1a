package proxy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"go.opentelemetry.io/otel/trace"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

// A world has one verifier, which pins acme and globex. Each proxy has its own consumers there.
type world struct {
	t            testing.TB
	verifier     *servertest.Server
	admin        *client.Client
	acme, globex *attest.Signer
	tracer       trace.Tracer
	consumers    atomic.Int64
}

func newWorld(t testing.TB, edits ...func(*server.Config)) *world {
	verifier := servertest.Start(t, edits...)
	return &world{
		t: t, verifier: verifier, admin: must.Get(client.New(verifier.URL, verifier.Admin.Token)),
		acme: verifier.Admin.Pin("acme"), globex: verifier.Admin.Pin("globex"),
	}
}

func (w *world) file(content string) proxy.File {
	path := filepath.Join(w.t.TempDir(), "file")
	must.Do(os.WriteFile(path, []byte(content+"\n"), 0o600))
	return proxy.File(path)
}

func (w *world) consumer() *servertest.Caller {
	return w.verifier.Admin.Enrol(fmt.Sprint("consumer-", w.consumers.Add(1)), "consumer")
}

// A behaviour is what an agent does with a message.
type behaviour func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event))

// An agent is built on the official SDK, and knows nothing of receipts.
type agent struct {
	url      string
	messages atomic.Int64
}

func startAgent(t testing.TB, behave behaviour) *agent {
	a, mux := new(agent), http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	a.url = server.URL
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(
		func(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
			return func(yield func(a2a.Event, error) bool) {
				a.messages.Add(1)
				isOpen := true
				behave(ctx, task, func(event a2a.Event) { isOpen = isOpen && yield(event, nil) })
			}
		}))))
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "Test agent", Version: "7.1", Signatures: []a2a.AgentCardSignature{{Protected: "e30", Signature: "AA"}},
		Capabilities: a2a.AgentCapabilities{Streaming: true, PushNotifications: true, ExtendedAgentCard: true},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface(a.url+"/rest", a2a.TransportProtocolHTTPJSON),
			a2a.NewAgentInterface(a.url+"/rpc", a2a.TransportProtocolJSONRPC),
		},
	}))
	return a
}

func echo(_ context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
	emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("re: "+task.Message.Parts[0].Text())))
}

// writes returns the behaviour of an agent that streams "one two three" in chunks. After the
// first it waits for proceed, unless that is nil.
func writes(t testing.TB, proceed <-chan struct{}) behaviour {
	return func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		emit(a2a.NewSubmittedTask(task, task.Message))
		first := a2a.NewArtifactEvent(task, a2a.NewTextPart("one"))
		emit(first)
		if proceed != nil && !await(ctx, t, proceed) {
			return
		}
		emit(a2a.NewArtifactUpdateEvent(task, first.Artifact.ID, a2a.NewTextPart(" two")))
		emit(a2a.NewArtifactUpdateEvent(task, first.Artifact.ID, a2a.NewTextPart(" three")))
		emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil))
	}
}

// await reports whether the signal came before the task or the test ended.
func await(ctx context.Context, t testing.TB, signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-ctx.Done():
	case <-t.Context().Done():
	}
	return false
}

// A node is a running proxy.
type node struct {
	t                      testing.TB
	url, outbound, metrics string
	stop                   func()
}

func (w *world) config(signer *attest.Signer, agentURL string, edits ...func(*proxy.Config)) *proxy.Config {
	config := &proxy.Config{
		Deployer: signer.Deployer(), System: "writer", Key: "unused", MetricsListen: "127.0.0.1:0",
		Verifier: proxy.Verifier{URL: w.verifier.URL},
		Inbound:  proxy.Inbound{Listen: "127.0.0.1:0", Agent: proxy.Upstream{URL: agentURL}, VerifierTokenFile: w.file(w.consumer().Token)},
		Outbound: proxy.Outbound{Listen: "127.0.0.1:0"},
	}
	for _, edit := range edits {
		edit(config)
	}
	return config
}

func (w *world) startProxy(signer *attest.Signer, agentURL string, edits ...func(*proxy.Config)) *node {
	return w.run(signer, w.config(signer, agentURL, edits...))
}

func (w *world) run(signer *attest.Signer, config *proxy.Config) *node {
	log := slog.New(slog.NewTextHandler(w.t.Output(), nil))
	server := must.Get(proxy.New(config, proxy.Options{Signer: signer, Log: log, Tracer: w.tracer}))
	listeners := must.Get(server.Listen())
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- server.Serve(ctx, listeners) }()
	n := &node{
		t: w.t, url: listeners.InboundURL(),
		outbound: "http://" + listeners.Outbound.Addr().String(), metrics: "http://" + listeners.Metrics.Addr().String(),
		stop: sync.OnceFunc(func() {
			http.DefaultClient.CloseIdleConnections()
			cancel()
			if err := <-stopped; err != nil {
				w.t.Error(err)
			}
		}),
	}
	w.t.Cleanup(n.stop)
	return n
}

func asEntryPoint(config *proxy.Config) { config.Inbound.EntryPoint = true }

func (n *node) hasMetric(line string) bool {
	response, err := http.Get(n.metrics + "/metrics")
	must.Do(err)
	defer response.Body.Close()
	return strings.Contains(string(must.Get(io.ReadAll(response.Body))), line+"\n")
}

// A planner is acme's agent behind an entry point. It leaves each turn open, so that the test
// can make the agent's calls.
type planner struct {
	*node
	world *world
	turns chan *openTurn
}

type openTurn struct {
	// ctx makes an A2A client forward the turn's traceparent.
	ctx         context.Context
	traceparent string
	release     chan struct{}
	answered    chan a2a.SendMessageResult
	planner     *planner
}

func (w *world) startPlanner(edits ...func(*proxy.Config)) *planner {
	return w.startPlannerBehind(func(agentURL string) *node {
		return w.startProxy(w.acme, agentURL, append(edits, asEntryPoint, func(c *proxy.Config) { c.System = "planner" })...)
	})
}

func (w *world) startPlannerBehind(startProxy func(agentURL string) *node) *planner {
	p := &planner{world: w, turns: make(chan *openTurn)}
	behind := startAgent(w.t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		traceparent, _ := task.ServiceParams.Get("traceparent")
		turn := &openTurn{traceparent: traceparent[0], release: make(chan struct{})}
		p.turns <- turn
		await(ctx, w.t, turn.release)
		echo(ctx, task, emit)
	})
	p.node = startProxy(behind.url)
	return p
}

// delegatingTo adds the route "writer" to globex's agent at a URL.
func (w *world) delegatingTo(url string, edits ...func(*proxy.A2ARoute)) func(*proxy.Config) {
	route := proxy.A2ARoute{Upstream: proxy.Upstream{URL: url}, Deployer: "globex", System: "writer"}
	for _, edit := range edits {
		edit(&route)
	}
	return func(config *proxy.Config) {
		config.Outbound.VerifierTokenFile = w.file(w.consumer().Token)
		config.Outbound.A2A = map[string]proxy.A2ARoute{"writer": route}
	}
}

func (p *planner) open() *openTurn {
	p.t.Helper()
	answered, failed := make(chan a2a.SendMessageResult, 1), make(chan error, 1)
	user := connect(p.t, p.url)
	go func() {
		result, err := user.SendMessage(context.Background(), ask("plan"))
		failed <- err
		answered <- result
	}()
	select {
	case turn := <-p.turns:
		turn.ctx = withHeader(p.t.Context(), "traceparent", turn.traceparent)
		turn.answered = answered
		turn.planner = p
		return turn
	case err := <-failed:
		p.t.Fatalf("no turn was opened: %v", err)
		return nil
	}
}

func (p *planner) writer() *a2aclient.Client { return connect(p.t, p.outbound+"/a2a/writer") }

// finish lets the planner answer, and returns the answer's chain once the verifier has accepted it.
func (turn *openTurn) finish() *attest.Chain {
	turn.planner.t.Helper()
	close(turn.release)
	return turn.planner.world.accept(<-turn.answered)
}

// accept verifies an answer as it came out of the SDK, and returns its chain.
func (w *world) accept(result a2a.Event) *attest.Chain {
	w.t.Helper()
	if result == nil {
		w.t.Fatal("there is no answer")
	}
	event, evidence, err := carriage.ParseEvent(must.Get(json.Marshal(a2a.StreamResponse{Event: result})))
	if err != nil || evidence == nil {
		w.t.Fatalf("the answer has no evidence: %v", err)
	}
	if verdict := w.consumer().Verify(evidence.Chain, string(event.Bytes())); !verdict.Accepted {
		w.t.Fatalf("the answer was rejected: %s: %s", verdict.Reason, verdict.Detail)
	}
	return evidence.Chain
}

// stepsOf lists the events of a chain, as in "input tool_call tool_result:200 output".
func stepsOf(chain *attest.Chain) string {
	var steps []string
	for _, r := range chain.Bundle().Chain {
		step := string(r.Event.Type)
		if r.Event.Status != nil {
			step += fmt.Sprint(":", *r.Event.Status)
		}
		steps = append(steps, step)
	}
	return strings.Join(steps, " ")
}

func connect(t testing.TB, url string) *a2aclient.Client {
	card := must.Get(agentcard.DefaultResolver.Resolve(t.Context(), url))
	return must.Get(a2aclient.NewFromCard(t.Context(), card, a2aclient.WithJSONRPCTransport(http.DefaultClient)))
}

func withHeader(ctx context.Context, name, value string) context.Context {
	return a2aclient.AttachServiceParams(ctx, a2aclient.ServiceParams{name: {value}})
}

func ask(text string) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))}
}

func askAndPoll(text string) *a2a.SendMessageRequest {
	request := ask(text)
	request.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	return request
}

// delegated attaches acme's delegation to a request, as a caller with no proxy would.
func (w *world) delegated(request *a2a.SendMessageRequest) *a2a.SendMessageRequest {
	message, _, err := carriage.ParseRequest(must.Get(json.Marshal(request)))
	must.Do(err)
	parent := must.Get(w.acme.Sign(w.t.Context(), attest.Statement{System: "planner"}))
	delegation := must.Get(w.acme.Delegate(w.t.Context(), attest.Task{Parent: parent, Deployer: "globex", System: "writer", Output: message.Bytes()}))
	signed := new(a2a.SendMessageRequest)
	must.Do(json.Unmarshal(must.Get(message.Wire(&carriage.Evidence{Delegation: delegation})), signed))
	return signed
}

func textOf(event a2a.Event) string {
	var parts a2a.ContentParts
	switch event := event.(type) {
	case *a2a.Message:
		parts = event.Parts
	case *a2a.Task:
		for _, artifact := range event.Artifacts {
			parts = append(parts, artifact.Parts...)
		}
	}
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text())
	}
	return text.String()
}

// startRelay runs the network between two proxies. Each POST goes through tamper, which calls
// pass to reach the server, and returns the body that the sender gets.
func startRelay(t testing.TB, target string, tamper func(body []byte, header http.Header, pass func([]byte) []byte) []byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pass := func(body []byte) []byte {
			request := must.Get(http.NewRequest(r.Method, target+r.URL.Path, bytes.NewReader(body)))
			request.Header = r.Header
			response, err := http.DefaultClient.Do(request)
			must.Do(err)
			defer response.Body.Close()
			w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
			return must.Get(io.ReadAll(response.Body))
		}
		body := must.Get(io.ReadAll(r.Body))
		if r.Method == http.MethodPost {
			body = tamper(body, r.Header, pass)
		} else {
			body = pass(body)
		}
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func wantError(t testing.TB, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("got the error %v, want one with %q", err, fragment)
	}
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func expecting(expect api.Expect) func(*proxy.Config) {
	return func(config *proxy.Config) { config.Inbound.Expect = expect }
}
