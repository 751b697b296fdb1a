package proxy

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// turnHeader names a turn, for an agent that does not forward traceparent.
	turnHeader = "Verifierd-Turn"

	// statusAbandoned is the status of a call that had no result when the agent answered.
	// It is the one that nginx logs when a client leaves before its response.
	statusAbandoned = 499
)

var (
	errNoTurn = errkind.Forbidden.Errorf("this call belongs to no open turn, so it cannot be recorded and was not made: " +
		"copy the traceparent or the " + turnHeader + " header of the A2A request that the agent is serving to each call that it makes " +
		"(OpenTelemetry's HTTP instrumentation forwards traceparent), and make the call before the agent answers")
	errTurnEnded    = errkind.Forbidden.Errorf("the turn has ended, so nothing more can be recorded in it")
	errTooManyTurns = errkind.Unavailable.Errorf("the agent has as many open turns as limits.open_turns allows: nothing was spent, so try again")
)

// A turnTable holds the open turns, by the secret trace ids that the agent was given for
// them. It is safe for concurrent use.
type turnTable struct {
	limit    int
	idleTime time.Duration

	mu   sync.Mutex
	open map[trace.TraceID]*turn
}

// A turn is one message to the agent, with the calls that the agent makes until it answers.
// It is safe for concurrent use.
type turn struct {
	table *turnTable
	// id is random, and only the agent learns it. Whoever knows it can add to the turn.
	id trace.TraceID
	// input is the chain that ends in the turn's input.
	input *attest.Chain
	// span is that of the request that opened the turn. Its trace id is not secret.
	span trace.SpanContext
	// ended is done once the turn has had its answer, or has failed or been idle too long.
	ended  context.Context
	cancel context.CancelCauseFunc
	idle   *time.Timer

	delegations delegations

	mu      sync.Mutex
	steps   *attest.Turn
	pending []*call // allowed calls that have no result yet
}

// begin adds a turn to the table, or returns errTooManyTurns. The caller must see that the
// turn is answered or ended, or else it stays until it has been idle too long.
func (table *turnTable) begin(ctx context.Context, steps *attest.Turn) (*turn, error) {
	t := &turn{table: table, input: steps.Chain(), span: trace.SpanContextFromContext(ctx), steps: steps}
	_, _ = rand.Read(t.id[:]) // crypto/rand never returns an error.

	table.mu.Lock()
	defer table.mu.Unlock()
	if len(table.open) >= table.limit {
		return nil, errTooManyTurns
	}
	t.ended, t.cancel = context.WithCancelCause(context.Background())
	t.idle = time.AfterFunc(table.idleTime, func() {
		t.end(errkind.Unavailable.Errorf("the turn was idle for %s, which is limits.idle_time, and has ended with no answer", table.idleTime))
	})
	table.open[t.id] = t
	return t, nil
}

// find returns the open turn that the headers of an agent's call name, or errNoTurn.
func (table *turnTable) find(header http.Header) (*turn, error) {
	id := spanOfCaller(header).TraceID()
	if named := header.Get(turnHeader); named != "" {
		id, _ = trace.TraceIDFromHex(named) // A malformed id is zero, which no turn has.
	}
	table.mu.Lock()
	t := table.open[id]
	table.mu.Unlock()
	if t == nil {
		return nil, errNoTurn
	}
	t.touch()
	return t, nil
}

func (table *turnTable) count() int {
	table.mu.Lock()
	defer table.mu.Unlock()
	return len(table.open)
}

// agentsParent returns the span that the agent is told to continue. Its span id means nothing,
// but must not be zero.
func (t *turn) agentsParent() trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: t.id, SpanID: trace.SpanID{7: 1}})
}

// setHeaders names the turn in a request to the agent.
func (t *turn) setHeaders(header http.Header) {
	header.Set("Traceparent", "00-"+t.id.String()+"-"+t.agentsParent().SpanID().String()+"-01")
	header.Set(turnHeader, t.id.String())
}

// isNamedIn reports whether text gives away the turn's secret id. It looks for the id's second
// half, because some tracing formats keep only that, and AWS X-Ray puts a hyphen in the first.
func (t *turn) isNamedIn(text string) bool {
	half := t.id.String()[16:]
	return strings.Contains(text, half) || strings.Contains(text, strings.ToUpper(half))
}

// touch restarts the turn's idle time.
func (t *turn) touch() {
	t.table.mu.Lock()
	defer t.table.mu.Unlock()
	if t.table.open[t.id] == t {
		t.idle.Reset(t.table.idleTime)
	}
}

// end removes the turn from the table. Only the first cause is kept.
func (t *turn) end(cause error) {
	t.table.mu.Lock()
	defer t.table.mu.Unlock()
	delete(t.table.open, t.id)
	t.idle.Stop()
	t.cancel(cause)
}

// A call is a recorded tool call.
type call struct {
	*attest.Call
	turn *turn
}

// call records a tool call, allowed or denied. If it returns an error, the call must not be
// made.
func (t *turn) call(ctx context.Context, toolCall attest.ToolCall) (*call, error) {
	return t.record(func(steps *attest.Turn) (*attest.Call, error) { return steps.Call(ctx, toolCall) })
}

// record is like call, for a tool call that sign adds to the turn.
func (t *turn) record(sign func(*attest.Turn) (*attest.Call, error)) (*call, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Err() != nil {
		return nil, errTurnEnded
	}
	signed, err := sign(t.steps)
	if err != nil {
		return nil, err
	}
	c := &call{Call: signed, turn: t}
	if signed.Chain.Leaf().Event.Policy.Decision == receipt.Allow {
		t.pending = append(t.pending, c)
	}
	return c, nil
}

// finish records an allowed call's result. If it returns an error, the agent must not see
// the result.
func (c *call) finish(ctx context.Context, status int64, result attest.Statement) error {
	t := c.turn
	t.touch()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Err() != nil {
		return errTurnEnded
	}
	if _, err := c.Result(ctx, status, result); err != nil {
		return err
	}
	t.pending = slices.DeleteFunc(t.pending, func(other *call) bool { return other == c })
	return nil
}

// answer signs the turn's output, and ends the turn. A call that is still pending is first
// recorded as abandoned, and its result never reaches the agent.
func (t *turn) answer(ctx context.Context, output []byte) (*attest.Chain, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Err() != nil {
		return nil, context.Cause(t.ended)
	}
	for len(t.pending) > 0 {
		if _, err := t.pending[0].Result(ctx, statusAbandoned, attest.Statement{}); err != nil {
			return nil, err
		}
		t.pending = t.pending[1:]
	}
	chain, err := t.steps.Output(ctx, attest.Statement{Output: output})
	if err != nil {
		return nil, err
	}
	t.end(errTurnEnded)
	return chain, nil
}
