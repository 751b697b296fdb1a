package attest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// turnState is an open turn: the state that the verifier's rules need, and the
// input from which later steps take their defaults.
type turnState struct {
	lineage.Turn
	input *receipt.Receipt
}

func newTurnState(input *receipt.Receipt) *turnState {
	turn := &turnState{input: input}
	turn.Record(&input.Payload)
	return turn
}

// findTurn returns the open turn that the statement's event belongs to, or nil if
// there is none. That is the turn of the statement's instance or, if it names no
// instance, the innermost open turn of its system. It walks back through the parent
// chain to the turn's input, so it takes time in proportion to that distance.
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
			continue
		case closed[instance]:
			return nil
		case r.Event.Type != receipt.EventInput:
			steps = append(steps, r)
		default:
			turn := newTurnState(r)
			for _, step := range slices.Backward(steps) {
				turn.Record(&step.Payload)
			}
			return turn
		}
	}
	return nil
}

// continueTurn fills in the statement's defaults from the turn, and returns an error
// if its event may not come next. The turn is nil if none is open.
func (st *Statement) continueTurn(turn *turnState) error {
	switch {
	case st.Event == nil:
		return nil
	case !slices.Contains(receipt.EventTypes(), st.Event.Type):
		return fmt.Errorf("event.type must be one of %q", receipt.EventTypes())
	case turn == nil && st.Event.Type == receipt.EventInput:
		return nil
	case turn == nil:
		return fmt.Errorf("the parent has no open turn for this %s to belong to: begin one with an input", st.Event.Type)
	}
	st.inherit(turn.input)
	if st.Instance != turn.input.InstanceID {
		return errors.New("each step of a turn must have the instance of its input")
	}
	st.Event = turn.withDefaults(*st.Event, st.now())
	return turn.Check(st.Event, st.Context.RequestID)
}

// withDefaults returns a copy of the event with the members that the caller may
// leave out filled in. The caller's own event is unchanged, so it can be reused.
func (t *turnState) withDefaults(event receipt.Event, now time.Time) *receipt.Event {
	switch event.Type {
	case receipt.EventToolCall:
		if event.CallID == "" {
			event.CallID = rand.Text()
		}
	case receipt.EventToolResult:
		if calledAt, ok := t.CalledAt(event.CallID); ok && event.LatencyMS == nil {
			event.LatencyMS = new(max(0, float64(now.Sub(calledAt).Microseconds())/1000))
		}
	case receipt.EventOutput:
		if event.ToolCalls == nil {
			event.ToolCalls = new(t.Calls())
		}
	}
	return &event
}
