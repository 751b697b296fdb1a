package proxy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aevent"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

const (
	joined    = "input tool_call tool_result:200 output"
	abandoned = "input tool_call tool_result:499 output"
)

// fold puts a task together from a stream, as a client of the SDK does.
func fold(stream iter.Seq2[a2a.Event, error], each func(*a2a.Task)) (*a2a.Task, error) {
	var task *a2a.Task
	for event, err := range stream {
		if first, ok := event.(*a2a.Task); ok && task == nil {
			task = first
		} else if err == nil {
			task, err = a2aevent.ApplyUpdate(task, event)
		}
		if err != nil {
			return nil, err
		}
		if each != nil {
			each(task)
		}
	}
	return task, nil
}

func TestDelegatedAnswerIsJoined(t *testing.T) {
	w := newWorld(t)
	var seen atomic.Pointer[a2asrv.ExecutorContext]
	behind := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		seen.Store(task)
		echo(ctx, task, emit)
	})
	tenant := api.Expect{TenantID: new("t1")}
	writer := w.startProxy(w.globex, behind.url, expecting(api.Expect{ParentDeployer: new("acme"), TenantID: new("t1")}))
	planner := w.startPlanner(expecting(tenant), w.delegatingTo(writer.url, func(route *proxy.A2ARoute) {
		route.Terms = &receipt.Terms{MaxHops: new(int64(0))}
		route.Expect = tenant
	}))
	turn := planner.open()
	answer := must.Get(planner.writer().SendMessage(withHeader(turn.ctx, "X-Unsigned", "1"), ask("draft")))
	wantEqual(t, "answer", textOf(answer), "re: draft")
	wantEqual(t, "evidence that reached the agents", len(answer.Meta())+len(seen.Load().Message.Metadata), 0)
	if _, ok := seen.Load().ServiceParams.Get("X-Unsigned"); ok {
		t.Error("an unsigned header reached the partner's agent")
	}

	chain := turn.finish()
	wantEqual(t, "steps", stepsOf(chain), joined)
	bundle := chain.Bundle()
	partners := bundle.AuxiliaryChains[0]
	wantEqual(t, "dependency", bundle.Chain[2].DependsOn[0], partners.Leaf().ID)
	wantEqual(t, "tool", bundle.Chain[1].Event.Tool, receipt.Tool{Name: "a2a:writer", Version: "7.1", Endpoint: writer.url})
	wantEqual(t, "hops", *partners[2].Terms.MaxHops, 0)
	wantEqual(t, "trace", partners.Leaf().Context.TraceID, chain.Leaf().Context.TraceID)
	wantEqual(t, "metric", planner.hasMetric(`attest_proxy_verdicts_total{reason="accepted",route="/a2a/writer"} 1`), true)
}

func TestParallelCallsFindTheirTurns(t *testing.T) {
	w := newWorld(t)
	planner := w.startPlanner(w.delegatingTo(w.startProxy(w.globex, startAgent(t, echo).url).url))
	turns, writer := []*openTurn{planner.open(), planner.open()}, planner.writer()
	var group sync.WaitGroup
	for i, turn := range turns {
		ctx := turn.ctx
		if i == 1 {
			ctx = withHeader(t.Context(), "Verifierd-Turn", strings.Split(turn.traceparent, "-")[1])
		}
		for range 3 + i {
			group.Go(func() {
				if _, err := writer.SendMessage(ctx, ask("draft")); err != nil {
					t.Error(err)
				}
			})
		}
	}
	group.Wait()
	for i, turn := range turns {
		wantEqual(t, "results", strings.Count(stepsOf(turn.finish()), "tool_result:200"), 3+i)
	}
}

func TestCallOutsideATurnIsRefused(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, echo)
	planner := w.startPlanner(w.delegatingTo(w.startProxy(w.globex, behind.url).url))
	answered := planner.open()
	answered.finish()
	other := planner.open()
	guess := withHeader(t.Context(), "traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	for _, ctx := range []context.Context{t.Context(), guess, answered.ctx} {
		_, err := planner.writer().SendMessage(ctx, ask("draft"))
		wantError(t, err, "copy the traceparent or the Verifierd-Turn header")
	}
	wantEqual(t, "messages", behind.messages.Load(), 0)
	wantEqual(t, "steps", stepsOf(other.finish()), "input output")
}

func TestTurnIDNeverLeaves(t *testing.T) {
	w := newWorld(t)
	spans := tracetest.NewSpanRecorder()
	w.tracer = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
	sent := make(chan string, 1)
	relay := startRelay(t, w.startProxy(w.globex, startAgent(t, echo).url).url, func(body []byte, header http.Header, pass func([]byte) []byte) []byte {
		sent <- fmt.Sprint(header, string(body))
		return pass(body)
	})
	planner := w.startPlanner(w.delegatingTo(relay))
	turn := planner.open()
	id := strings.Split(turn.traceparent, "-")[1]
	request := ask("draft")
	request.Metadata = map[string]any{"traceparent": turn.traceparent, "kept": "yes"}
	copied := withHeader(withHeader(turn.ctx, "X-B3-TraceId", id), "X-Amzn-Trace-Id", "Root=1-"+id[:8]+"-"+id[8:])
	must.Get(planner.writer().SendMessage(copied, request))
	if text := <-sent; strings.Contains(text, id[8:]) || !strings.Contains(text, `"kept"`) {
		t.Errorf("the partner got %s", text)
	}
	_, err := planner.writer().SendMessage(turn.ctx, ask(id))
	wantError(t, err, "must not leave")

	public := turn.finish().Leaf().Context.TraceID
	verifications := 0
	for _, span := range spans.Ended() {
		if span.Name() == "verify" && span.SpanContext().TraceID().String() == public {
			verifications++
		}
	}
	wantEqual(t, "verifications in the receipts' trace", verifications, 3)
	wantEqual(t, "the receipts hold the turn's id", public == id, false)
}

func TestStreamIsProgressUntilItsAnswer(t *testing.T) {
	w := newWorld(t)
	proceed := make(chan struct{})
	planner := w.startPlanner(w.delegatingTo(w.startProxy(w.globex, startAgent(t, writes(t, proceed)).url).url))
	turn := planner.open()
	release := sync.OnceFunc(func() { close(proceed) })
	task := must.Get(fold(planner.writer().SendStreamingMessage(turn.ctx, ask("draft")), func(task *a2a.Task) {
		if textOf(task) == "one" {
			release() // The chunk arrived while the partner was still at work.
		}
	}))
	wantEqual(t, "text", textOf(task), "one two three")
	wantEqual(t, "state", task.Status.State, a2a.TaskStateCompleted)
	chain := turn.finish()
	wantEqual(t, "steps", stepsOf(chain), joined)
	wantEqual(t, "the answer's segment", chain.Bundle().AuxiliaryChains[0].Leaf().Segment, nil)
}

func TestPollingSubscribingAndCanceling(t *testing.T) {
	w := newWorld(t)
	proceed := make(chan struct{})
	planner := w.startPlanner(w.delegatingTo(w.startProxy(w.globex, startAgent(t, writes(t, proceed)).url).url))
	writer := planner.writer()
	begin := func(t *testing.T) (*openTurn, a2a.TaskID) {
		turn := planner.open()
		task := must.Get(writer.SendMessage(turn.ctx, askAndPoll("draft"))).(*a2a.Task)
		eventually(t, "progress is polled", func() bool {
			return textOf(must.Get(writer.GetTask(turn.ctx, &a2a.GetTaskRequest{ID: task.ID}))) == "one"
		})
		return turn, task.ID
	}
	t.Run("poll", func(t *testing.T) {
		turn, id := begin(t)
		other := planner.open()
		_, err := writer.GetTask(other.ctx, &a2a.GetTaskRequest{ID: id})
		wantEqual(t, "another turn's poll is refused", errors.Is(err, a2a.ErrTaskNotFound), true)
		other.finish()

		proceed <- struct{}{}
		poll := func() *a2a.Task { return must.Get(writer.GetTask(turn.ctx, &a2a.GetTaskRequest{ID: id})) }
		eventually(t, "the task is done", func() bool { return poll().Status.State.Terminal() })
		wantEqual(t, "the answer, polled again", textOf(poll()), "one two three")
		wantEqual(t, "steps", stepsOf(turn.finish()), joined)
	})
	t.Run("subscribe", func(t *testing.T) {
		turn, id := begin(t)
		release := sync.OnceFunc(func() { proceed <- struct{}{} })
		task := must.Get(fold(writer.SubscribeToTask(turn.ctx, &a2a.SubscribeToTaskRequest{ID: id}), func(*a2a.Task) { release() }))
		wantEqual(t, "text", textOf(task), "one two three")
		wantEqual(t, "steps", stepsOf(turn.finish()), joined)
	})
	t.Run("cancel", func(t *testing.T) {
		turn, id := begin(t)
		wantEqual(t, "state", must.Get(writer.CancelTask(turn.ctx, &a2a.CancelTaskRequest{ID: id})).Status.State, a2a.TaskStateCanceled)
		wantEqual(t, "steps", stepsOf(turn.finish()), joined)
	})
	t.Run("answer without waiting", func(t *testing.T) {
		turn, _ := begin(t)
		wantEqual(t, "steps", stepsOf(turn.finish()), abandoned)
	})
}

func TestRetryReusesTheDelegation(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, writes(t, nil))
	var isLost atomic.Bool
	relay := startRelay(t, w.startProxy(w.globex, behind.url).url, func(body []byte, _ http.Header, pass func([]byte) []byte) []byte {
		response := pass(body)
		if isLost.CompareAndSwap(false, true) {
			return nil
		}
		return response
	})
	planner := w.startPlanner(w.delegatingTo(relay))
	turn, writer, request := planner.open(), planner.writer(), ask("draft")
	_, err := writer.SendMessage(turn.ctx, request)
	wantError(t, err, "cut short")
	for range 2 {
		wantEqual(t, "answer", textOf(must.Get(writer.SendMessage(turn.ctx, request))), "one two three")
	}
	request.Message.Parts[0] = a2a.NewTextPart("something else")
	_, err = writer.SendMessage(turn.ctx, request)
	wantError(t, err, "messageId was already used")
	wantEqual(t, "messages", behind.messages.Load(), 1)
	wantEqual(t, "steps", stepsOf(turn.finish()), joined)
}

var evidenceMember = regexp.MustCompile(`"https://[^"]*/evidence/v1":`)

func TestTamperingIsRefused(t *testing.T) {
	type pass = func([]byte) []byte
	strip := func(text []byte) []byte { return evidenceMember.ReplaceAll(text, []byte(`"x":`)) }
	swap := func(text []byte, from, to string) []byte { return bytes.ReplaceAll(text, []byte(from), []byte(to)) }
	// without removes the events of a stream that hold a text.
	without := func(stream []byte, text string) []byte {
		events := bytes.SplitAfter(stream, []byte("\n\n"))
		return bytes.Join(slices.DeleteFunc(events, func(event []byte) bool { return bytes.Contains(event, []byte(text)) }), nil)
	}
	w := newWorld(t)
	behind := startAgent(t, writes(t, nil))
	var tamper atomic.Value
	var genuine []byte
	tamper.Store(func(body []byte, send pass) []byte {
		genuine = send(body)
		return genuine
	})
	relay := startRelay(t, w.startProxy(w.globex, behind.url).url, func(body []byte, _ http.Header, send pass) []byte {
		return tamper.Load().(func([]byte, pass) []byte)(body, send)
	})
	planner := w.startPlanner(w.delegatingTo(relay))
	writer, first := planner.writer(), planner.open()
	must.Get(writer.SendMessage(first.ctx, ask("draft")))
	first.finish()

	for _, c := range []struct {
		name                string
		isStream, isStopped bool
		tamper              func([]byte, pass) []byte
		want                string
	}{
		{"stripped delegation", false, true, func(b []byte, send pass) []byte { return send(strip(b)) }, "only with a delegation"},
		{"changed task", false, true, func(b []byte, send pass) []byte { return send(swap(b, `"text":"draft"`, `"text":"pay"`)) }, "refused the delegation"},
		{"stripped answer", false, false, func(b []byte, send pass) []byte { return strip(send(b)) }, "carries no evidence"},
		{"swapped artifact", false, false, func(b []byte, send pass) []byte { return swap(send(b), " two", " ten") }, "output_mismatch"},
		{"replayed answer", false, true, func([]byte, pass) []byte { return genuine }, "does not answer this delegation"},
		{"swapped chunk", true, false, func(b []byte, send pass) []byte { return swap(send(b), `" two"`, `" ten"`) }, "output_mismatch"},
		{"stripped stream", true, false, func(b []byte, send pass) []byte { return strip(send(b)) }, "carries no evidence"},
		{"cut stream", true, false, func(b []byte, send pass) []byte { return without(send(b), "TASK_STATE_COMPLETED") }, "cut short"},
		{"dropped first segment", true, false, func(b []byte, send pass) []byte { return without(send(b), "TASK_STATE_SUBMITTED") }, "not the next segment"},
		{"progress as the answer", true, false, func(b []byte, send pass) []byte {
			return swap(send(b), "TASK_STATE_SUBMITTED", "TASK_STATE_COMPLETED")
		}, "not one output over the whole result"},
	} {
		t.Run(c.name, func(t *testing.T) {
			tamper.Store(c.tamper)
			turn, before := planner.open(), behind.messages.Load()
			var err error
			if c.isStream {
				_, err = fold(writer.SendStreamingMessage(turn.ctx, ask("draft")), func(task *a2a.Task) {
					if task.Status.State.Terminal() || strings.Contains(textOf(task), "ten") {
						t.Errorf("the agent saw %s: %q", task.Status.State, textOf(task))
					}
				})
			} else {
				_, err = writer.SendMessage(turn.ctx, ask("draft"))
			}
			wantEqual(t, "steps", stepsOf(turn.finish()), abandoned)
			wantError(t, err, c.want)
			wantEqual(t, "the task was kept from the partner", behind.messages.Load() == before, c.isStopped)
		})
	}
	t.Run("dropped last segments are made good", func(t *testing.T) {
		tamper.Store(func(b []byte, send pass) []byte { return without(send(b), "artifactUpdate") })
		turn := planner.open()
		wantEqual(t, "text", textOf(must.Get(fold(writer.SendStreamingMessage(turn.ctx, ask("draft")), nil))), "one two three")
		turn.finish()
	})
}

func TestAnswerUnderARevokedKeyIsRefused(t *testing.T) {
	w := newWorld(t)
	behind := startAgent(t, func(ctx context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		must.Get(w.admin.RevokeKey(ctx, w.globex.KeyID(), "leaked"))
		echo(ctx, task, emit)
	})
	planner := w.startPlanner(w.delegatingTo(w.startProxy(w.globex, behind.url).url))
	turn := planner.open()
	_, err := planner.writer().SendMessage(turn.ctx, ask("draft"))
	wantError(t, err, "acme's verifier rejected the answer of the partner writer: key_revoked")
	wantEqual(t, "steps", stepsOf(turn.finish()), abandoned)
}

func TestPartnerWithoutAProxyGetsNoTask(t *testing.T) {
	w := newWorld(t)
	bare := startAgent(t, echo)
	planner := w.startPlanner(w.delegatingTo(bare.url))
	turn := planner.open()
	failure := post(t, planner.outbound+"/a2a/writer", rpc("SendMessage", hello), "traceparent", turn.traceparent)
	wantError(t, failure, "does not declare the extension")
	wantEqual(t, "messages", bare.messages.Load(), 0)
	wantEqual(t, "steps", stepsOf(turn.finish()), "input output")
}
