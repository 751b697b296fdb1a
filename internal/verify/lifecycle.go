package verify

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkLifecycle is check 9.
func (c *chain) checkLifecycle(position int) *fault {
	r, parent := c.receipts[position], c.parent(position)
	if broken := c.brokenLifecycleRule(position); broken != "" {
		return faultf(api.LifecycleInvalid, "the lifecycle event %q %s", r.Lifecycle.Event, broken)
	}
	if parent != nil && r.CreatedAt.Before(parent.CreatedAt.Add(-c.Limits.Leeway)) {
		return faultf(api.LifecycleInvalid, "the receipt was created at %s, more than %s before its parent (%s)", stamp(r.CreatedAt), c.Limits.Leeway, stamp(parent.CreatedAt))
	}
	return nil
}

func (c *chain) brokenLifecycleRule(position int) string {
	r, parent := c.receipts[position], c.parent(position)
	l := &r.Lifecycle
	switch l.Event {
	case receipt.LifecycleNew:
		if l.BranchIndex != 0 || l.ReloadCount != 0 || len(l.Constituents) > 0 || l.BaseSystemID != nil {
			return "must leave the other lifecycle members at their defaults"
		}
	case receipt.LifecycleReload:
		switch {
		case r.AncestryDepth == 0:
			return "needs a parent"
		case parent != nil && (r.Deployer != parent.Deployer || r.SystemID != parent.SystemID || r.InstanceID != parent.InstanceID):
			return "needs its parent's deployer, system_id and instance_id"
		case l.ReloadCount < 1 || l.BranchIndex != 0:
			return "needs a reload_count of 1 or more, and a branch_index of 0"
		}
	case receipt.LifecycleBranch:
		switch {
		case r.AncestryDepth == 0:
			return "needs a parent"
		case parent != nil && (r.SystemID != parent.SystemID || r.InstanceID == parent.InstanceID):
			return "needs its parent's system_id, and another instance_id"
		case l.BranchIndex < 1:
			return "needs a branch_index of 1 or more"
		}
	case receipt.LifecycleComposite:
		unknown := func(instance string) bool { return !isKnown(c, position, c.knownIndex().instances, instance) }
		switch count := len(l.Constituents); {
		case count < 2 || len(distinct(slices.Clone(l.Constituents))) < count:
			return "needs two or more constituents, all distinct"
		case slices.ContainsFunc(l.Constituents, unknown):
			return "needs each constituent to be the instance_id of an ancestor, or of a receipt in an auxiliary chain"
		}
	case receipt.LifecycleFineTune:
		switch {
		case l.BaseSystemID == nil || *l.BaseSystemID == r.SystemID:
			return "needs a base_system_id other than its own system_id"
		case !isKnown(c, position, c.knownIndex().systems, *l.BaseSystemID):
			return "needs its base to be the system_id of an ancestor, or of a receipt in an auxiliary chain"
		}
	default:
		return "is not known"
	}
	return ""
}
