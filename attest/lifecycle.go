package attest

import (
	"cmp"
	"slices"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// completeLifecycle fills in the fields that the statement leaves out and that
// follow from its lifecycle event and its parent.
func (st *Statement) completeLifecycle() {
	l := &st.Lifecycle
	l.Event = cmp.Or(l.Event, receipt.LifecycleNew)
	if l.Event == receipt.LifecycleComposite && len(l.Constituents) == 0 {
		l.Constituents = instancesOf(append([]*Chain{st.Parent}, st.Joins...))
	}
	if st.Parent == nil {
		return
	}
	switch parent := st.Parent.leaf; l.Event {
	case receipt.LifecycleReload:
		st.System = cmp.Or(st.System, parent.SystemID)
		st.Instance = cmp.Or(st.Instance, parent.InstanceID)
		l.ReloadCount = cmp.Or(l.ReloadCount, parent.Lifecycle.ReloadCount+1)
	case receipt.LifecycleBranch:
		st.System = cmp.Or(st.System, parent.SystemID)
		l.BranchIndex = cmp.Or(l.BranchIndex, 1)
	case receipt.LifecycleFineTune:
		l.BaseSystemID = cmp.Or(l.BaseSystemID, &parent.SystemID)
	}
}

func instancesOf(chains []*Chain) (instances []string) {
	for _, c := range chains {
		if c != nil && !slices.Contains(instances, c.leaf.InstanceID) {
			instances = append(instances, c.leaf.InstanceID)
		}
	}
	return instances
}

// checkLifecycle applies the verifier's lifecycle rules, with the default clock
// leeway, to the draft that is to become the leaf of c.
func (c *Chain) checkLifecycle(draft *receipt.Draft) error {
	var instances map[string]bool // Built on first use, since few composites need it.
	earlier := lineage.Earlier{
		HasInstance: func(id string) bool {
			if c.isParentOrJoined(id, draft.DependsOn) {
				return true
			}
			if instances == nil {
				instances = c.knownInstances()
			}
			return instances[id]
		},
		HasSystem: c.knowsSystem,
	}
	return lineage.CheckLifecycle(&draft.Payload, c.parent.Leaf(), earlier, lineage.DefaultLeeway)
}

// isParentOrJoined reports whether the instance is that of the parent of c, or of one
// of the chains that c has just joined. Those are a composite's default constituents,
// and finding them needs no walk through the ancestors.
func (c *Chain) isParentOrJoined(instance string, joined []receipt.Hash) bool {
	if c.parent != nil && c.parent.leaf.InstanceID == instance {
		return true
	}
	for l, n := c.auxiliary, 0; l != nil && n < len(joined); l, n = l.before, n+1 {
		if l.last.leaf.InstanceID == instance {
			return true
		}
	}
	return false
}

func (c *Chain) knownInstances() map[string]bool {
	instances := map[string]bool{}
	for r := range c.known() {
		instances[r.InstanceID] = true
	}
	return instances
}

func (c *Chain) knowsSystem(id string) bool {
	for r := range c.known() {
		if r.SystemID == id {
			return true
		}
	}
	return false
}
