package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// ErrTermsTooCostly refuses a request whose terms take more than lineage.MaxJoinWork
// to check. Its kind is errkind.TooLarge.
var ErrTermsTooCostly = errkind.TooLarge.Errorf("%v", lineage.ErrTooMuchWork)

// termsState is what the check of terms shares between the chains of a bundle.
type termsState struct {
	graph    lineage.Graph
	breaches map[*lineage.Node]error // so that a receipt which chains repeat is checked once
	budget   *lineage.Budget
}

// newTermsState returns nil if no receipt of the request sets terms.
func newTermsState(request *Request) *termsState {
	for r := range request.Bundle.Receipts() {
		if r == nil || r.Terms == nil {
			continue
		}
		state := &termsState{graph: lineage.Graph{}, breaches: map[*lineage.Node]error{}}
		if request.Rules == 0 { // A verdict that is recomputed was within the limit of its day.
			state.budget = new(lineage.Budget)
		}
		return state
	}
	return nil
}

// checkTerms requires the chain's next receipt, and the sources that are new with it,
// to keep to the terms of its ancestors.
func (c *chain) checkTerms(r *receipt.Receipt) *fault {
	if c.terms == nil {
		return nil
	}
	node, isNew := c.terms.graph.Add(r, c.node)
	c.node = node
	err := c.terms.breaches[node]
	switch {
	case c.isPartial():
		// Without the missing ancestors, nothing tells a new source from one that the terms
		// do not bind. Joins are checked when the stored history is read.
		err = node.CheckOwnTerms()
	case isNew:
		err = node.CheckTerms(c.terms.budget)
	}
	if err == nil {
		return nil
	}
	c.terms.breaches[node] = err
	return faultf(api.TermsViolated, "%v", err)
}
