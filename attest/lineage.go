package attest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// turnState is what the rules of lineage need to know of an open turn.
type turnState struct {
	input   *receipt.Receipt
	calls   map[string]bool
	pending map[string]time.Time // when each allowed call without a result was made
}

func newTurnState(input *receipt.Receipt) *turnState {
	return &turnState{input: input, calls: map[string]bool{}, pending: map[string]time.Time{}}
}

func (t *turnState) record(step *receipt.Receipt) {
	switch e := step.Event; e.Type {
	case receipt.EventToolCall:
		t.calls[e.CallID] = true
		if e.Policy.Decision == receipt.Allow {
			t.pending[e.CallID] = step.CreatedAt
		}
	case receipt.EventToolResult:
		delete(t.pending, e.CallID)
	}
}

// findTurn returns the open turn of the statement's instance or, if it names
// none, the innermost open turn of its system. It returns nil if there is none.
func (st *Statement) findTurn(deployer string) *turnState {
	if st.Event == nil || st.Parent.Leaf() == nil {
		return nil
	}
	if st.Lifecycle.Event == receipt.LifecycleReload {
		st.Instance = cmp.Or(st.Instance, st.Parent.leaf.InstanceID)
	}
	instance := st.Instance
	if instance == "" && st.Event.Type == receipt.EventInput {
		return nil
	}
	var steps []*receipt.Receipt
	closed := map[string]bool{}
	for r := range st.Parent.backward() {
		if r.Event == nil || r.Deployer != deployer {
			continue
		}
		if r.Event.Type == receipt.EventOutput {
			closed[r.InstanceID] = true
		}
		if instance == "" && !closed[r.InstanceID] && (st.System == "" || st.System == r.SystemID) {
			instance = r.InstanceID
		}
		switch {
		case r.InstanceID != instance:
		case closed[instance]:
			return nil
		case r.Event.Type != receipt.EventInput:
			steps = append(steps, r)
		default:
			turn := newTurnState(r)
			for _, step := range slices.Backward(steps) {
				turn.record(step)
			}
			return turn
		}
	}
	return nil
}

// continueTurn completes the statement's event, and checks that it may come next in turn.
func (st *Statement) continueTurn(turn *turnState) error {
	switch {
	case st.Event == nil:
		return nil
	case !slices.Contains(receipt.EventTypes(), st.Event.Type):
		return fmt.Errorf("event.type must be one of %q", receipt.EventTypes())
	case st.Event.Type == receipt.EventInput && turn != nil:
		return fmt.Errorf("instance %q is in a turn already: close that with an output first", st.Instance)
	case st.Event.Type == receipt.EventInput:
		return nil
	case turn == nil:
		return fmt.Errorf("the parent has no open turn for this %s to belong to: begin one with an input", st.Event.Type)
	}
	st.inherit(turn.input)
	if st.Instance != turn.input.InstanceID || st.Context.RequestID != turn.input.Context.RequestID {
		return errors.New("each step of a turn must have the instance and request_id of its input")
	}
	st.Event = new(*st.Event) // the caller may use its own again
	return turn.complete(st.Event, st.now())
}

func (t *turnState) complete(e *receipt.Event, now time.Time) error {
	switch e.Type {
	case receipt.EventToolCall:
		if e.CallID == "" {
			e.CallID = rand.Text()
		}
		if t.calls[e.CallID] {
			return fmt.Errorf("this turn has a call %q already", e.CallID)
		}
	case receipt.EventToolResult:
		called, ok := t.pending[e.CallID]
		if !ok {
			return fmt.Errorf("no call %.256q awaits a result: it is unknown, denied or answered", e.CallID)
		}
		e.LatencyMS = cmp.Or(e.LatencyMS, new(max(0, float64(now.Sub(called).Microseconds())/1000)))
	case receipt.EventOutput:
		if len(t.pending) > 0 {
			return fmt.Errorf("an output must wait for every allowed call, and %d still lack a result", len(t.pending))
		}
		calls := int64(len(t.calls))
		if e.ToolCalls = cmp.Or(e.ToolCalls, &calls); *e.ToolCalls != calls {
			return fmt.Errorf("tool_calls must be %d, the number of calls in this turn", calls)
		}
	}
	return nil
}
