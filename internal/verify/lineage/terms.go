package lineage

import (
	"fmt"
	"math"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// inForce is what the terms of one receipt and of all its ancestors allow together.
type inForce struct {
	setBy   *Node
	earlier *inForce

	deployers, tools AllowList
	lastHop          int64    // the most hops from the root that a descendant may have
	hopLimit         *inForce // the latest of these terms that has max_hops, or nil
}

// narrowedBy returns what is in force below a node that sets terms.
func (f *inForce) narrowedBy(n *Node) *inForce {
	next := inForce{lastHop: math.MaxInt64}
	if f != nil {
		next = *f
	}
	next.setBy = n
	next.earlier = f
	terms := n.draft.Terms
	if terms.AllowedDeployers != nil {
		next.deployers = next.deployers.narrowed(append(slices.Clip(terms.AllowedDeployers), n.draft.Deployer))
	}
	if terms.AllowedTools != nil {
		next.tools = next.tools.narrowed(terms.AllowedTools)
	}
	if terms.MaxHops != nil {
		next.lastHop = min(next.lastHop, n.hops+*terms.MaxHops)
		next.hopLimit = &next
	}
	return &next
}

// boundBy returns the terms that bind the node itself, or nil.
func (n *Node) boundBy() *inForce {
	if n.parent == nil {
		return nil
	}
	return n.parent.terms
}

// hopOrigins returns the node's ancestors that set max_hops, root first.
func (n *Node) hopOrigins() (origins []*Node) {
	for f := n.boundBy(); f != nil && f.hopLimit != nil; f = f.hopLimit.earlier {
		origins = append(origins, f.hopLimit.setBy)
	}
	slices.Reverse(origins)
	return origins
}

// CheckOwnTerms is like [Node.CheckTerms], but leaves out what the receipt joins. It
// takes constant time.
func (n *Node) CheckOwnTerms() error {
	terms := n.boundBy()
	if terms == nil {
		return nil
	}
	err := terms.checkLists(&n.draft.Payload)
	if err == nil && n.hops > terms.lastHop {
		origin := terms.firstSetter(func(f *inForce) bool { return n.hops > f.lastHop })
		err = tooManyHops(origin, n.hops-origin.hops)
	}
	if err != nil {
		return fmt.Errorf("the receipt %w", err)
	}
	return nil
}

// CheckTerms returns an error that names the term if the receipt, or a source that is
// new with it, breaches the terms of an ancestor. It returns [ErrTooMuchWork] if the
// budget runs out. Call it at most once, before the node is shared.
//
// A source that an ancestor brought in needs no second look: the terms above that
// ancestor were checked there, and later terms do not bind their own sources. So the
// time is constant for a receipt that joins nothing, and otherwise in proportion to the
// sources that are new since the chain's last join.
func (n *Node) CheckTerms(budget *Budget) error {
	if err := n.CheckOwnTerms(); err != nil {
		return err
	}
	terms := n.boundBy()
	if terms == nil || len(n.joined) == 0 && lifecycleNames(&n.draft.Lifecycle) == nil {
		return nil
	}
	brought, err := n.indexSources(budget)
	if err != nil {
		return err
	}
	if err := n.index.checkNames(&n.draft.Lifecycle); err != nil {
		return fmt.Errorf("the receipt %w", err)
	}
	if len(brought) == 0 {
		return nil
	}
	origins := n.hopOrigins()
	for _, source := range brought {
		if err := n.checkJoined(source, origins); err != nil {
			return fmt.Errorf("the joined receipt %s %w", source.draft.ID, err)
		}
	}
	return nil
}

// indexSources brings the node's index up to date, and returns the joined sources that
// are new with the node.
func (n *Node) indexSources(budget *Budget) (brought []*source, err error) {
	if budget.IsExceeded() {
		return nil, ErrTooMuchWork
	}
	w := walk{sourceSet: n.index, budget: budget, origins: (*Node).hopOrigins}
	for _, next := range n.pathAfter(w.of) {
		brought, err = w.add(next)
		if err != nil {
			return nil, err
		}
		if next.parent != nil {
			w.recordNames(next.parent)
		}
		for _, source := range brought {
			w.recordNames(source.Node)
		}
	}
	n.index = w.sourceSet
	return brought, nil
}

// The errors of the functions below are written to follow the name of a receipt.

func (n *Node) checkJoined(s *source, origins []*Node) error {
	if err := n.boundBy().checkLists(&s.draft.Payload); err != nil {
		return err
	}
	for i, origin := range origins {
		if s.hops[i] > *origin.draft.Terms.MaxHops {
			return tooManyHops(origin, s.hops[i])
		}
	}
	return n.index.checkNames(&s.draft.Lifecycle)
}

func (f *inForce) checkLists(p *receipt.Payload) error {
	if !f.deployers.AllowsDeployer(p) {
		setter := f.firstSetter(func(f *inForce) bool { return !f.deployers.AllowsDeployer(p) })
		return breach("allowed_deployers", setter, "its deployer %q is not listed", p.Deployer)
	}
	if !f.tools.AllowsTool(p) {
		setter := f.firstSetter(func(f *inForce) bool { return !f.tools.AllowsTool(p) })
		return breach("allowed_tools", setter, "it calls the tool %q, which is not listed", p.Event.Tool.Name)
	}
	return nil
}

// checkNames refuses a lifecycle that says it was made from work that is not a source,
// since the terms could not be checked on that work.
func (s *sourceSet) checkNames(l *receipt.Lifecycle) error {
	for _, name := range lifecycleNames(l) {
		if !s.names.Get(name) {
			return fmt.Errorf("is bound by terms, and its lifecycle names %q, which no parent link or depends_on ties to the chain", name.name)
		}
	}
	return nil
}

// firstSetter returns the receipt whose terms first made something forbidden that f
// forbids.
func (f *inForce) firstSetter(forbids func(*inForce) bool) *Node {
	for f.earlier != nil && forbids(f.earlier) {
		f = f.earlier
	}
	return f.setBy
}

func tooManyHops(origin *Node, hops int64) error {
	return breach("max_hops", origin, "it is at hop %d, and the limit is %d", hops, *origin.draft.Terms.MaxHops)
}

func breach(term string, setter *Node, format string, args ...any) error {
	return fmt.Errorf("breaches terms.%s of the receipt of %q at position %d: %s", term, setter.draft.Deployer, setter.depth, fmt.Sprintf(format, args...))
}
