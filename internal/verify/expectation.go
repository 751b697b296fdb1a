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
	if fault := c.checkExpectedValues(leaf, expect); fault != nil || !c.follows(RulesV2) {
		return fault
	}
	if fault := c.checkTenants(expect); fault != nil {
		return fault
	}
	return c.checkSources(expect)
}

// checkExpectedValues compares the main chain with each value that expect gives.
func (c *chain) checkExpectedValues(leaf *receipt.Receipt, expect *api.Expect) *fault {
	if c.isPartial() && (expect.RootDeployer != nil || expect.Deployers != nil) {
		return faultf(api.ExpectationFailed, "root_deployer and deployers cannot be checked on a chain that starts below its root")
	}
	var event receipt.EventType
	if leaf.Event != nil {
		event = leaf.Event.Type
	}
	var parentDeployer string
	if parent := c.parent(len(c.receipts) - 1); parent != nil {
		parentDeployer = parent.Deployer
	}
	for _, expected := range [...]struct {
		member string
		want   *string
		got    string
	}{
		{"root_deployer", expect.RootDeployer, c.receipts[0].Deployer},
		{"parent_deployer", expect.ParentDeployer, parentDeployer},
		{"deployer", expect.Deployer, leaf.Deployer},
		{"system_id", expect.SystemID, leaf.SystemID},
		{"binding_scope", (*string)(expect.BindingScope), string(leaf.BindingScope)},
		{"request_id", expect.RequestID, leaf.Context.RequestID},
		{"tenant_id", expect.TenantID, leaf.Context.TenantID},
		{"event", (*string)(expect.Event), string(event)},
	} {
		if expected.want != nil && (expected.got == "" || *expected.want != expected.got) {
			return faultf(api.ExpectationFailed, "expect.%s is %q, but the chain has %q", expected.member, *expected.want, expected.got)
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

// checkTenants requires the ancestors to agree with the expected tenant. Otherwise a
// child could pass off another tenant's chain by naming the expected tenant itself.
// An ancestor that names no tenant serves all tenants.
func (c *chain) checkTenants(expect *api.Expect) *fault {
	if expect.TenantID == nil {
		return nil
	}
	for position, r := range c.receipts {
		if tenant := r.Context.TenantID; tenant != "" && tenant != *expect.TenantID {
			return faultf(api.ExpectationFailed, "expect.tenant_id is %q, but the receipt at position %d names the tenant %q", *expect.TenantID, position, tenant)
		}
	}
	return nil
}

// checkSources applies the expected deployers to every receipt that the leaf was
// built on, including those in joined chains.
func (c *chain) checkSources(expect *api.Expect) *fault {
	// Every source must be in allowed_deployers if that is given, which also
	// satisfies deployers. The main chain has been compared with deployers already.
	member, names := "allowed_deployers", expect.AllowedDeployers
	if names == nil {
		member, names = "deployers", expect.Deployers
	}
	if names == nil {
		return nil
	}
	if c.isPartial() {
		return faultf(api.ExpectationFailed, "%s cannot be checked on a chain that starts below its root", member)
	}
	allowed := make(map[string]bool, len(names))
	for _, name := range names {
		allowed[name] = true
	}
	sources := Sources(c.Bundle)
	for _, source := range sources {
		if !allowed[source.Deployer] {
			return faultf(api.ExpectationFailed, "the output is built on receipt %s of deployer %q, which expect.%s does not list", source.ID, source.Deployer, member)
		}
	}
	if source, name := findReferenceOutside(sources); source != nil {
		return faultf(api.ExpectationFailed, "expect.%s cannot be checked: the lifecycle of receipt %s names %q, which no parent link or depends_on ties to the leaf", member, source.ID, name)
	}
	return nil
}

// deployerRuns returns the chain's deployers in order, with consecutive repeats
// removed.
func deployerRuns(receipts receipt.Chain) []string {
	deployers := make([]string, len(receipts))
	for i, r := range receipts {
		deployers[i] = r.Deployer
	}
	return slices.Compact(deployers)
}
