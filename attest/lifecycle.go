package attest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// clockLeeway is how much older than its parent a verifier lets a receipt be, by default.
const clockLeeway = time.Minute

// completeLifecycle derives what follows from the lifecycle event and the parent.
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

func (c *Chain) checkLifecycle(d *receipt.Draft) error {
	parent := c.parent.Leaf()
	if parent != nil && parent.CreatedAt.Sub(d.CreatedAt) > clockLeeway {
		return fmt.Errorf("the parent is dated %s after this receipt: one of the two clocks is wrong", parent.CreatedAt.Sub(d.CreatedAt).Round(time.Second))
	}
	switch l := d.Lifecycle; l.Event {
	case receipt.LifecycleNew:
		if l.BranchIndex != 0 || l.ReloadCount != 0 || len(l.Constituents) != 0 || l.BaseSystemID != nil {
			return errors.New("the lifecycle event new takes no other lifecycle member")
		}
	case receipt.LifecycleReload:
		if parent == nil || d.Deployer != parent.Deployer || d.SystemID != parent.SystemID || d.InstanceID != parent.InstanceID || l.BranchIndex != 0 {
			return errors.New("a reload needs a parent with the same deployer, system and instance, and takes no branch_index")
		}
	case receipt.LifecycleBranch:
		if parent == nil || d.SystemID != parent.SystemID || d.InstanceID == parent.InstanceID {
			return errors.New("a branch needs a parent with the same system and another instance")
		}
	case receipt.LifecycleComposite:
		return c.checkConstituents(l.Constituents)
	case receipt.LifecycleFineTune:
		return c.checkBase(d.SystemID, l.BaseSystemID)
	}
	return nil
}

func (c *Chain) checkConstituents(constituents []string) error {
	missing := map[string]bool{}
	for _, instance := range constituents {
		missing[instance] = true
	}
	if len(missing) < 2 || len(missing) != len(constituents) {
		return errors.New("a composite needs two or more constituents, all distinct")
	}
	for r := range c.known() {
		if delete(missing, r.InstanceID); len(missing) == 0 {
			return nil
		}
	}
	first := slices.IndexFunc(constituents, func(instance string) bool { return missing[instance] })
	return fmt.Errorf("the constituent %q is the instance of no ancestor or joined receipt", constituents[first])
}

func (c *Chain) checkBase(system string, base *string) error {
	if base == nil || *base == system {
		return errors.New("a fine-tune needs a base system other than its own")
	}
	for r := range c.known() {
		if r.SystemID == *base {
			return nil
		}
	}
	return fmt.Errorf("the base system %q is the system of no ancestor or joined receipt", *base)
}
