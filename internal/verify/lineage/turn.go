package lineage

import (
	"errors"
	"fmt"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// Turn tracks the event receipts of one agent instance along one chain. An input
// opens a turn, tool calls and their results follow, and an output closes it. The
// same value then serves for the instance's next turn.
//
// Every method takes constant time, however long the turn is. The zero value has
// no open turn. A Turn is not safe for concurrent use, and must not be copied
// once it has recorded an input.
type Turn struct {
	open      bool
	requestID string
	calls     map[string]call // by call_id
	awaited   int             // how many calls have awaitsResult set
}

type call struct {
	madeAt       time.Time
	awaitsResult bool
}

// Advance checks the event of a well-formed payload, and records it if it may
// come next. After an error the turn is unchanged.
func (t *Turn) Advance(step *receipt.Payload) error {
	if err := t.Check(step.Event, step.Context.RequestID); err != nil {
		return err
	}
	t.Record(step)
	return nil
}

// Check returns an error if the event may not come next. It does not change the
// turn, so a signer can check a step first and record it only once it is signed.
// An output event must have its ToolCalls set.
func (t *Turn) Check(event *receipt.Event, requestID string) error {
	if event.Type == receipt.EventInput {
		if t.open {
			return errors.New("an input came before the turn that was open had its output")
		}
		return nil
	}
	if !t.open {
		return fmt.Errorf("the %s is outside a turn: an input of the same deployer and instance_id must open one", event.Type)
	}
	if requestID != t.requestID {
		return fmt.Errorf("context.request_id is %.256q, but the turn's input has %q", requestID, t.requestID)
	}
	earlier, isUsed := t.calls[event.CallID]
	switch event.Type {
	case receipt.EventToolCall:
		if isUsed {
			return fmt.Errorf("call_id %q is used twice in one turn", event.CallID)
		}
	case receipt.EventToolResult:
		if !earlier.awaitsResult {
			return fmt.Errorf("the result for call_id %.256q answers no earlier call that was allowed and has no result yet", event.CallID)
		}
	case receipt.EventOutput:
		if t.awaited > 0 {
			return fmt.Errorf("the output came while %d allowed tool calls had no result", t.awaited)
		}
		if *event.ToolCalls != t.Calls() {
			return fmt.Errorf("the output states %d tool calls, but its turn has %d", *event.ToolCalls, t.Calls())
		}
	}
	return nil
}

// Record moves the turn past the event of a well-formed payload without checking
// it. The first step that is recorded must be an input.
func (t *Turn) Record(step *receipt.Payload) {
	event := step.Event
	earlier := t.calls[event.CallID]
	switch event.Type {
	case receipt.EventInput:
		*t = Turn{open: true, requestID: step.Context.RequestID, calls: map[string]call{}}
	case receipt.EventToolCall:
		if earlier.awaitsResult {
			return // The call_id is a repeat, which Check refuses. Count it once.
		}
		isAllowed := event.Policy.Decision == receipt.Allow
		t.calls[event.CallID] = call{madeAt: step.CreatedAt, awaitsResult: isAllowed}
		if isAllowed {
			t.awaited++
		}
	case receipt.EventToolResult:
		if earlier.awaitsResult {
			t.calls[event.CallID] = call{madeAt: earlier.madeAt}
			t.awaited--
		}
	case receipt.EventOutput:
		t.open = false
	}
}

// Calls returns how many tool calls the turn has made, denied ones included.
func (t *Turn) Calls() int64 { return int64(len(t.calls)) }

// CalledAt returns when the turn made the call with this id, if it made one.
func (t *Turn) CalledAt(callID string) (time.Time, bool) {
	made, ok := t.calls[callID]
	return made.madeAt, ok
}
