package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A trace is the event receipts of one chain that share these.
type traceKey struct{ deployer, instance string }

// A turn runs from an input to an output.
type turn struct {
	open      bool
	requestID string
	calls     map[string]bool // whether each call still awaits its result
	awaited   int
}

// checkLineage is check 10.
func (c *chain) checkLineage(position int) *fault {
	r := c.receipts[position]
	if r.Event != nil {
		if fault := c.advanceTrace(r); fault != nil {
			return fault
		}
	}
	for _, id := range r.DependsOn {
		if !isKnown(c, position, c.knownIndex().ids, id) {
			return faultf(api.LineageInvalid, "the receipt depends on %s, which is neither an ancestor nor in an auxiliary chain before it", id)
		}
	}
	return nil
}

func (c *chain) advanceTrace(r *receipt.Receipt) *fault {
	key := traceKey{r.Deployer, r.InstanceID}
	t := c.traces[key]
	if t == nil {
		if c.isPartial() && r.Event.Type != receipt.EventInput {
			return nil // the turn may have begun among the missing ancestors
		}
		if c.traces == nil {
			c.traces = map[traceKey]*turn{}
		}
		t = new(turn)
		c.traces[key] = t
	}
	return t.advance(r.Event, r.Context.RequestID)
}

func (t *turn) advance(event *receipt.Event, requestID string) *fault {
	if event.Type == receipt.EventInput {
		if t.open {
			return faultf(api.LineageInvalid, "an input came before the turn that was open had its output")
		}
		*t = turn{open: true, requestID: requestID, calls: map[string]bool{}}
		return nil
	}
	if !t.open {
		return faultf(api.LineageInvalid, "the %s is outside a turn: an input of the same deployer and instance_id must open one", event.Type)
	}
	if requestID != t.requestID {
		return faultf(api.LineageInvalid, "context.request_id is %q, but the turn's input has %q", requestID, t.requestID)
	}
	awaits, called := t.calls[event.CallID]
	switch event.Type {
	case receipt.EventToolCall:
		if called {
			return faultf(api.LineageInvalid, "call_id %q is used twice in one turn", event.CallID)
		}
		if t.calls[event.CallID] = event.Policy.Decision == receipt.Allow; t.calls[event.CallID] {
			t.awaited++
		}
	case receipt.EventToolResult:
		if !awaits {
			return faultf(api.LineageInvalid, "the result for call_id %q answers no earlier call that was allowed and has no result yet", event.CallID)
		}
		t.calls[event.CallID] = false
		t.awaited--
	case receipt.EventOutput:
		if t.awaited > 0 {
			return faultf(api.LineageInvalid, "the output came while %d allowed tool calls had no result", t.awaited)
		}
		if *event.ToolCalls != int64(len(t.calls)) {
			return faultf(api.LineageInvalid, "the output states %d tool calls, but its turn has %d", *event.ToolCalls, len(t.calls))
		}
		t.open = false
	}
	return nil
}
