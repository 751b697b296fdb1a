package verify

import (
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// Subject is a bundle that expectations are checked against: the request's own, and
// those of any policies. It works out each fact about the sources once, on first use.
// It is not safe for concurrent use.
type Subject struct {
	bundle *receipt.Bundle
	now    time.Time

	sources []*receipt.Receipt
	hops    *int64
	gap     *string
}

// NewSubject returns the subject for a bundle as of now. The bundle must have passed
// the checks up to and including the lineage check.
func NewSubject(bundle *receipt.Bundle, now time.Time) *Subject {
	return &Subject{bundle: bundle, now: now}
}

// Sources returns the bundle's [Sources]. The caller must not change the slice.
func (s *Subject) Sources() []*receipt.Receipt {
	if s.sources == nil {
		s.sources = Sources(s.bundle)
	}
	return s.sources
}

// Unmet is a member of an expectation that does not hold.
type Unmet struct {
	// Member is its name in JSON, such as "allowed_tools".
	Member string
	Detail string
}

type unmetList []Unmet

// add records a member's failure, unless the member has failed already.
func (l *unmetList) add(member, format string, args ...any) {
	if !slices.ContainsFunc(*l, func(u Unmet) bool { return u.Member == member }) {
		*l = append(*l, Unmet{member, fmt.Sprintf(format, args...)})
	}
}

// Unmet returns each member of expect that does not hold, once and in a fixed order.
// It returns nil if all hold, or if expect is nil.
func (s *Subject) Unmet(expect *api.Expect) []Unmet {
	if expect == nil {
		return nil
	}
	unmet := s.unmetValues(expect)
	s.checkTenants(expect, &unmet)
	s.checkSources(expect, &unmet)
	return unmet
}

func (s *Subject) startsBelowRoot() bool { return s.bundle.Chain[0].AncestryDepth > 0 }

// unmetValues compares the main chain with each value that expect gives.
func (s *Subject) unmetValues(expect *api.Expect) (unmet unmetList) {
	chain := s.bundle.Chain
	leaf := chain.Leaf()
	if s.startsBelowRoot() {
		const detail = "root_deployer and deployers cannot be checked on a chain that starts below its root"
		if expect.RootDeployer != nil {
			unmet.add("root_deployer", detail)
		}
		if expect.Deployers != nil {
			unmet.add("deployers", detail)
		}
	}
	var event receipt.EventType
	if leaf.Event != nil {
		event = leaf.Event.Type
	}
	var parentDeployer string
	if len(chain) > 1 {
		parentDeployer = chain[len(chain)-2].Deployer
	}
	for _, expected := range [...]struct {
		member string
		want   *string
		got    string
	}{
		{"root_deployer", expect.RootDeployer, chain[0].Deployer},
		{"parent_deployer", expect.ParentDeployer, parentDeployer},
		{"deployer", expect.Deployer, leaf.Deployer},
		{"system_id", expect.SystemID, leaf.SystemID},
		{"binding_scope", (*string)(expect.BindingScope), string(leaf.BindingScope)},
		{"request_id", expect.RequestID, leaf.Context.RequestID},
		{"tenant_id", expect.TenantID, leaf.Context.TenantID},
		{"event", (*string)(expect.Event), string(event)},
	} {
		if expected.want != nil && (expected.got == "" || *expected.want != expected.got) {
			unmet.add(expected.member, "expect.%s is %q, but the chain has %q", expected.member, *expected.want, expected.got)
		}
	}
	if expect.Deployers != nil {
		if got := deployerRuns(chain); !slices.Equal(got, expect.Deployers) {
			unmet.add("deployers", "expect.deployers differs from the chain's %d, which begin %q", len(got), got[:min(len(got), 8)])
		}
	}
	if expect.MaxDepth != nil && leaf.AncestryDepth > *expect.MaxDepth {
		unmet.add("max_depth", "expect.max_depth is %d, but the leaf is at depth %d", *expect.MaxDepth, leaf.AncestryDepth)
	}
	if age := s.age(leaf); expect.MaxAgeSeconds != nil && age > *expect.MaxAgeSeconds {
		unmet.add("max_age_seconds", "expect.max_age_seconds is %g, but the leaf is %.3f seconds old", *expect.MaxAgeSeconds, age)
	}
	return unmet
}

func (s *Subject) age(r *receipt.Receipt) float64 { return s.now.Sub(r.CreatedAt).Seconds() }

// deployerRuns returns the chain's deployers in order, with consecutive repeats
// removed.
func deployerRuns(receipts receipt.Chain) []string {
	deployers := make([]string, len(receipts))
	for i, r := range receipts {
		deployers[i] = r.Deployer
	}
	return slices.Compact(deployers)
}

// checkTenants requires the ancestors to agree with the expected tenant. Otherwise a
// child could pass off another tenant's chain by naming the expected tenant itself.
// An ancestor that names no tenant serves all tenants.
func (s *Subject) checkTenants(expect *api.Expect, unmet *unmetList) {
	if expect.TenantID == nil {
		return
	}
	for position, r := range s.bundle.Chain {
		if tenant := r.Context.TenantID; tenant != "" && tenant != *expect.TenantID {
			unmet.add("tenant_id", "expect.tenant_id is %q, but the receipt at position %d names the tenant %q", *expect.TenantID, position, tenant)
			return
		}
	}
}

// checkSources applies the members that cover every receipt that the leaf was built
// on, including those in joined chains.
func (s *Subject) checkSources(expect *api.Expect, unmet *unmetList) {
	// Every source must be in allowed_deployers if that is given, which also
	// satisfies deployers. The main chain has been compared with deployers already.
	member, names := "allowed_deployers", expect.AllowedDeployers
	if names == nil {
		member, names = "deployers", expect.Deployers
	}
	if names != nil {
		if source := s.firstSourceOutside(lineage.NewAllowList(names).AllowsDeployer); source != nil {
			unmet.add(member, "the output is built on receipt %s of deployer %q, which expect.%s does not list", source.ID, source.Deployer, member)
		}
		s.checkComplete(member, unmet)
	}
	if expect.AllowedTools != nil {
		if source := s.firstSourceOutside(lineage.NewAllowList(expect.AllowedTools).AllowsTool); source != nil {
			unmet.add("allowed_tools", "the output is built on receipt %s, a call of the tool %q, which expect.allowed_tools does not list", source.ID, source.Event.Tool.Name)
		}
		s.checkComplete("allowed_tools", unmet)
	}
	if expect.MaxHops != nil {
		if hops := s.maxHops(); hops > *expect.MaxHops {
			unmet.add("max_hops", "expect.max_hops is %d, but the output is built on a receipt at hop %d", *expect.MaxHops, hops)
		}
		s.checkComplete("max_hops", unmet)
	}
	if limit := expect.MaxChainAgeSeconds; limit != nil {
		oldest := slices.MinFunc(s.Sources(), func(a, b *receipt.Receipt) int { return a.CreatedAt.Compare(b.CreatedAt) })
		if age := s.age(oldest); age > *limit {
			unmet.add("max_chain_age_seconds", "expect.max_chain_age_seconds is %g, but the output is built on receipt %s, which is %.3f seconds old", *limit, oldest.ID, age)
		}
		s.checkComplete("max_chain_age_seconds", unmet)
	}
}

func (s *Subject) firstSourceOutside(allows func(*receipt.Payload) bool) *receipt.Receipt {
	for _, source := range s.Sources() {
		if !allows(&source.Payload) {
			return source
		}
	}
	return nil
}

// checkComplete fails a member that covers the sources if some of them may be missing.
func (s *Subject) checkComplete(member string, unmet *unmetList) {
	if s.gap == nil {
		s.gap = new(s.describeGap())
	}
	if *s.gap != "" {
		unmet.add(member, "expect.%s cannot be checked: %s", member, *s.gap)
	}
}

// describeGap says why the output may be built on more than its sources, or returns "".
func (s *Subject) describeGap() string {
	if s.startsBelowRoot() {
		return "the chain starts below its root"
	}
	if len(s.bundle.AuxiliaryChains) == 0 {
		return "" // The lifecycle check has found every name among the ancestors.
	}
	if source, name := findReferenceOutside(s.Sources()); source != nil {
		return fmt.Sprintf("the lifecycle of receipt %s names %q, which no parent link or depends_on ties to the leaf", source.ID, name)
	}
	return ""
}

// maxHops returns the most hops that any source is from the root.
func (s *Subject) maxHops() int64 {
	if s.hops == nil {
		s.hops = new(lineage.MaxHops(s.bundle))
	}
	return *s.hops
}
