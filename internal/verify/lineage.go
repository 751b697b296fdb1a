package verify

import (
	"cmp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// A trace is the event receipts in one chain that have the same deployer and
// instance. Each trace has its own turns, and a traceKey identifies it.
type traceKey struct{ deployer, instance string }

// checkLineage requires the receipt's event to be a valid next step of its turn,
// everything in its depends_on to come earlier in the bundle, and the terms of its
// ancestors to hold.
func (c *chain) checkLineage(position int) *fault {
	// Both run, because a review goes on after a failure, and each keeps state for the
	// next receipt.
	return cmp.Or(c.checkStep(position), c.checkTerms(c.receipts[position]))
}

func (c *chain) checkStep(position int) *fault {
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
	turn := c.traces[key]
	if turn == nil {
		if c.isPartial() && r.Event.Type != receipt.EventInput {
			return nil // The turn may have begun among the missing ancestors.
		}
		if c.traces == nil {
			c.traces = map[traceKey]*lineage.Turn{}
		}
		turn = new(lineage.Turn)
		c.traces[key] = turn
	}
	if err := turn.Advance(&r.Payload); err != nil {
		return faultf(api.LineageInvalid, "%v", err)
	}
	return nil
}
