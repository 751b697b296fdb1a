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
// Each step takes constant time, however long the turn is. The zero value has
// no open turn. A Turn is not safe for concurrent use, and must not be copied
// once it has recorded an input.
type Turn struct {
	progress Progress
	calls    map[string]Call // by call_id
}

// Advance checks the event of a well-formed payload, and records it if it may
// come next. After an error the turn is unchanged.
func (t *Turn) Advance(step *receipt.Payload) error {
	event := step.Event
	earlier := t.calls[event.CallID]
	if err := t.progress.Check(event, step.Context.RequestID, earlier); err != nil {
		return err
	}
	progress, call := t.progress.After(step, earlier)
	t.progress = progress
	if event.Type == receipt.EventInput {
		t.calls = map[string]Call{}
	}
	if call.IsMade {
		t.calls[event.CallID] = call
	}
	return nil
}

// Progress is the state of a turn apart from its table of calls, and holds the
// rules. It is an immutable value, so a signer can keep one for each branch of a
// chain. Its methods take the table's entry for the event's call_id as earlier. The
// zero value has no open turn.
type Progress struct {
	open      bool
	requestID string
	calls     int64
	awaited   int // how many calls have awaitsResult set
}

// Call is what a turn knows of one call_id. The zero value is an unused one.
type Call struct {
	IsMade       bool
	MadeAt       time.Time
	awaitsResult bool
}

// Check returns an error if the event may not come next. An output event must have
// its ToolCalls set.
func (p Progress) Check(event *receipt.Event, requestID string, earlier Call) error {
	if event.Type == receipt.EventInput {
		if p.open {
			return errors.New("an input came before the turn that was open had its output")
		}
		return nil
	}
	if !p.open {
		return fmt.Errorf("the %s is outside a turn: an input of the same deployer and instance_id must open one", event.Type)
	}
	if requestID != p.requestID {
		return fmt.Errorf("context.request_id is %.256q, but the turn's input has %q", requestID, p.requestID)
	}
	switch event.Type {
	case receipt.EventToolCall:
		if earlier.IsMade {
			return fmt.Errorf("call_id %q is used twice in one turn", event.CallID)
		}
	case receipt.EventToolResult:
		if !earlier.awaitsResult {
			return fmt.Errorf("the result for call_id %.256q answers no earlier call that was allowed and has no result yet", event.CallID)
		}
	case receipt.EventOutput:
		if p.awaited > 0 {
			return fmt.Errorf("the output came while %d allowed tool calls had no result", p.awaited)
		}
		if *event.ToolCalls != p.Calls() {
			return fmt.Errorf("the output states %d tool calls, but its turn has %d", *event.ToolCalls, p.Calls())
		}
	}
	return nil
}

// After returns the progress after the event of a well-formed payload, which it does
// not check, and the new entry for the event's call_id.
func (p Progress) After(step *receipt.Payload, earlier Call) (Progress, Call) {
	switch event := step.Event; event.Type {
	case receipt.EventInput:
		return Progress{open: true, requestID: step.Context.RequestID}, Call{}
	case receipt.EventToolCall:
		if earlier.awaitsResult {
			break // The call_id is a repeat, which Check refuses. Count it once.
		}
		if !earlier.IsMade {
			p.calls++
		}
		isAllowed := event.Policy.Decision == receipt.Allow
		if isAllowed {
			p.awaited++
		}
		return p, Call{IsMade: true, MadeAt: step.CreatedAt, awaitsResult: isAllowed}
	case receipt.EventToolResult:
		if earlier.awaitsResult {
			earlier.awaitsResult = false
			p.awaited--
		}
	case receipt.EventOutput:
		p.open = false
	}
	return p, earlier
}

// Calls returns how many tool calls the turn has made, denied ones included.
func (p Progress) Calls() int64 { return p.calls }
