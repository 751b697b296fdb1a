package verify

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkExpectation requires the leaf of the main chain to be meant for this
// consumer, to be a whole answer unless the consumer asked for something else, and
// to match the request's expect member.
func (c *chain) checkExpectation(position int) *fault {
	if !c.isMain || position < len(c.receipts)-1 {
		return nil
	}
	leaf, expect := c.receipts[position], c.Expect
	if expect == nil {
		expect = &api.Expect{}
	}
	if c.Purpose == Act && leaf.Audience != nil && !slices.Contains(leaf.Audience, c.Consumer) {
		return faultf(api.AudienceMismatch, "the leaf's audience does not include the consumer %q", c.Consumer)
	}
	if event := leaf.Event; event != nil && c.Purpose <= Offline {
		if event.Type == receipt.EventToolCall && event.Policy.Decision != receipt.Allow {
			return faultf(api.ExpectationFailed, "the leaf is a tool call that its policy denied")
		}
		if event.Type != receipt.EventOutput && expect.Event == nil {
			return faultf(api.ExpectationFailed, "the leaf is the event %q, not the agent's answer: set expect.event if that is what you want", event.Type)
		}
	}
	if c.follows(RulesV2) && c.Purpose <= Offline && leaf.IsPiece() && expect.BindingScope == nil {
		return faultf(api.ExpectationFailed, "the leaf is a piece of a stream, not a whole output: set expect.binding_scope to %q if you read the stream piece by piece", leaf.BindingScope)
	}
	var unmet []Unmet
	if c.follows(RulesV2) {
		unmet = c.subject.Unmet(c.Expect)
	} else {
		unmet = c.subject.unmetValues(expect)
	}
	if len(unmet) > 0 {
		return &fault{api.ExpectationFailed, unmet[0].Detail}
	}
	return nil
}
