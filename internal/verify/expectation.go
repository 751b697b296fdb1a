package verify

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkExpectation is check 11.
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
	return c.checkDemands(leaf, expect)
}

func (c *chain) checkDemands(leaf *receipt.Receipt, expect *api.Expect) *fault {
	if c.isPartial() && (expect.RootDeployer != nil || expect.Deployers != nil) {
		return faultf(api.ExpectationFailed, "root_deployer and deployers cannot be checked on a chain that starts below its root")
	}
	var event receipt.EventType
	if leaf.Event != nil {
		event = leaf.Event.Type
	}
	for _, demand := range [...]struct {
		member string
		want   *string
		got    string
	}{
		{"root_deployer", expect.RootDeployer, c.receipts[0].Deployer},
		{"deployer", expect.Deployer, leaf.Deployer},
		{"system_id", expect.SystemID, leaf.SystemID},
		{"binding_scope", (*string)(expect.BindingScope), string(leaf.BindingScope)},
		{"request_id", expect.RequestID, leaf.Context.RequestID},
		{"tenant_id", expect.TenantID, leaf.Context.TenantID},
		{"event", (*string)(expect.Event), string(event)},
	} {
		if demand.want != nil && (demand.got == "" || *demand.want != demand.got) {
			return faultf(api.ExpectationFailed, "expect.%s is %q, but the chain has %q", demand.member, *demand.want, demand.got)
		}
	}
	if expect.Deployers != nil {
		if got := deployerRuns(c.receipts); !slices.Equal(got, expect.Deployers) {
			return faultf(api.ExpectationFailed, "expect.deployers differs from the chain's %d, which begin %q", len(got), got[:min(len(got), 8)])
		}
	}
	if expect.MaxDepth != nil && leaf.AncestryDepth > *expect.MaxDepth {
		return faultf(api.ExpectationFailed, "expect.max_depth is %d, but the leaf is at depth %d", *expect.MaxDepth, leaf.AncestryDepth)
	}
	if age := c.Now.Sub(leaf.CreatedAt).Seconds(); expect.MaxAgeSeconds != nil && age > *expect.MaxAgeSeconds {
		return faultf(api.ExpectationFailed, "expect.max_age_seconds is %g, but the leaf is %.3f seconds old", *expect.MaxAgeSeconds, age)
	}
	return nil
}

func deployerRuns(receipts receipt.Chain) []string {
	deployers := make([]string, len(receipts))
	for i, r := range receipts {
		deployers[i] = r.Deployer
	}
	return slices.Compact(deployers)
}
