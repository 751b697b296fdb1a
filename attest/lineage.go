package attest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/internal/verify/persistent"
	"github.com/verifierd/verifierd/receipt"
)

// turnState is an open turn: the state that the verifier's rules need, and the
// input from which later steps take their defaults. It is immutable, so the branches
// of a chain can share it.
type turnState struct {
	input    *receipt.Receipt
	progress lineage.Progress
	calls    persistent.Map[string, lineage.Call] // by call_id
}

// after returns the turn as it is after a step, which it does not check.
func (t turnState) after(step *receipt.Receipt) *turnState {
	callID := step.Event.CallID
	progress, call := t.progress.After(&step.Payload, t.calls.Get(callID))
	t.progress = progress
	if call.IsMade {
		t.calls = t.calls.With(callID, call)
	}
	return &t
}

// openTurns indexes the turns that are open at one receipt of a chain. It is
// immutable, and the zero value has none.
type openTurns struct {
	byInstance persistent.Map[agentName, *turnState]
	// bySystem lists each system's turns, the one with the latest step first. The empty
	// name stands for all of a deployer's systems.
	bySystem persistent.Map[agentName, *turnList]
}

// agentName is the name of a system or an instance, with its deployer.
type agentName struct{ deployer, name string }

// A turnList lists turns by their inputs. It may repeat a turn, or hold a closed one.
type turnList struct {
	input *receipt.Receipt
	rest  *turnList
}

// after returns the turns that are open after r.
func (o openTurns) after(r *receipt.Receipt) openTurns {
	if r.Event == nil {
		return o
	}
	turn := o.ofInstance(r.Deployer, r.InstanceID)
	switch {
	case r.Event.Type == receipt.EventInput:
		turn = turnState{input: r}.after(r)
	case turn == nil:
		return o // The step is outside any turn, so a verifier will reject the chain.
	case r.Event.Type == receipt.EventOutput:
		turn = nil
	default:
		turn = turn.after(r)
	}
	o.byInstance = o.byInstance.With(agentName{r.Deployer, r.InstanceID}, turn)

	for _, system := range []agentName{{r.Deployer, r.SystemID}, {r.Deployer, ""}} {
		before := o.bySystem.Get(system)
		list := o.skipClosed(before)
		if turn != nil && (list == nil || list.input != turn.input) {
			list = &turnList{input: turn.input, rest: list}
		}
		if list != before {
			o.bySystem = o.bySystem.With(system, list)
		}
	}
	return o
}

// skipClosed returns the list from its first open turn on.
func (o openTurns) skipClosed(list *turnList) *turnList {
	for ; list != nil; list = list.rest {
		if turn := o.ofInstance(list.input.Deployer, list.input.InstanceID); turn != nil && turn.input == list.input {
			break
		}
	}
	return list
}

// ofInstance returns the instance's open turn, or nil.
func (o openTurns) ofInstance(deployer, instance string) *turnState {
	return o.byInstance.Get(agentName{deployer, instance})
}

// innermost returns the system's open turn that has the latest step, or nil.
func (o openTurns) innermost(deployer, system string) *turnState {
	list := o.skipClosed(o.bySystem.Get(agentName{deployer, system}))
	if list == nil {
		return nil
	}
	return o.ofInstance(deployer, list.input.InstanceID)
}

// findTurn returns the open turn that the statement's event belongs to, or nil if
// there is none. That is the turn of the statement's instance or, if it names no
// instance, the innermost open turn of its system.
func (st *Statement) findTurn(deployer string) *turnState {
	if st.Event == nil || st.Parent.Leaf() == nil {
		return nil
	}
	if st.Lifecycle.Event == receipt.LifecycleReload {
		st.Instance = cmp.Or(st.Instance, st.Parent.leaf.InstanceID)
	}
	switch {
	case st.Instance != "":
		return st.Parent.turns.ofInstance(deployer, st.Instance)
	case st.Event.Type == receipt.EventInput:
		return nil
	}
	return st.Parent.turns.innermost(deployer, st.System)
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
	return turn.progress.Check(st.Event, st.Context.RequestID, turn.calls.Get(st.Event.CallID))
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
		if call := t.calls.Get(event.CallID); call.IsMade && event.LatencyMS == nil {
			event.LatencyMS = new(max(0, float64(now.Sub(call.MadeAt).Microseconds())/1000))
		}
	case receipt.EventOutput:
		if event.ToolCalls == nil {
			event.ToolCalls = new(t.progress.Calls())
		}
	}
	return &event
}
