package lineage_test

import (
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

func input() receipt.Event { return receipt.Event{Type: receipt.EventInput} }

func call(id string, decision receipt.Decision) receipt.Event {
	return receipt.Event{Type: receipt.EventToolCall, CallID: id, Policy: receipt.Policy{Decision: decision}}
}

func result(id string) receipt.Event { return receipt.Event{Type: receipt.EventToolResult, CallID: id} }

func output(calls int64) receipt.Event {
	return receipt.Event{Type: receipt.EventOutput, ToolCalls: &calls}
}

func TestARefusedStepLeavesTheTurnUnchanged(t *testing.T) {
	var turn lineage.Turn
	for i, step := range []struct {
		event   receipt.Event
		refusal string
	}{
		{output(0), "outside a turn"},
		{input(), ""},
		{call("a", receipt.Allow), ""},
		{input(), "the turn that was open"},
		{call("a", receipt.Deny), "used twice"},
		{call("b", receipt.Deny), ""},
		{result("b"), "answers no earlier call"},
		{output(2), "1 allowed tool calls had no result"},
		{result("a"), ""},
		{result("a"), "answers no earlier call"},
		{output(1), "its turn has 2"},
		{output(2), ""},
		{call("c", receipt.Allow), "outside a turn"},
		{input(), ""},
		{call("a", receipt.Deny), ""},
		{output(1), ""},
	} {
		err := turn.Advance(&receipt.Payload{Event: &step.event})
		if (err == nil) != (step.refusal == "") || err != nil && !strings.Contains(err.Error(), step.refusal) {
			t.Fatalf("step %d: got %v, want %q", i, err, step.refusal)
		}
	}
}

// A signer records the steps of a parent chain that nobody has checked.
func TestUncheckedRepeatsCannotHideAMissingResult(t *testing.T) {
	var progress lineage.Progress
	calls := map[string]lineage.Call{}
	for _, event := range []receipt.Event{
		input(), call("a", receipt.Allow), call("a", receipt.Allow), call("b", receipt.Allow), result("a"), result("a"), result("unknown"),
	} {
		progress, calls[event.CallID] = progress.After(&receipt.Payload{Event: &event}, calls[event.CallID])
	}
	if err := progress.Check(new(output(2)), "", lineage.Call{}); err == nil || !strings.Contains(err.Error(), "1 allowed tool calls") {
		t.Errorf("an output while one call lacks its result gave %v", err)
	}
}
