// Package lineage holds the rules that relate a receipt to the receipts before
// it: what each lifecycle event requires, the order of the steps in a turn, and the
// terms that ancestors set.
//
// The verifier rejects a receipt that breaks these rules, and the signer refuses
// to issue one. Both call this package, so they cannot disagree. Stored verdicts
// are recomputed with it, so a change to what it allows needs a new version of
// the verifier's rules.
package lineage

import (
	"errors"
	"fmt"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// DefaultLeeway is how far the protocol lets two clocks differ.
const DefaultLeeway = time.Minute

// Earlier answers questions about the receipts that a payload may refer to: its
// ancestors, and the receipts in the auxiliary chains before its own.
type Earlier struct {
	HasInstance func(instanceID string) bool
	HasSystem   func(systemID string) bool
}

// CheckLifecycle returns an error if the payload breaks a rule of its lifecycle
// event, or is dated more than leeway before its parent. The parent is nil for a
// root. It is also nil where the parent was not presented, and the comparisons
// with the parent are then skipped.
func CheckLifecycle(p *receipt.Payload, parent *receipt.Receipt, earlier Earlier, leeway time.Duration) error {
	if err := checkEvent(p, parent, earlier); err != nil {
		return fmt.Errorf("the lifecycle event %q %w", p.Lifecycle.Event, err)
	}
	if parent != nil && p.CreatedAt.Before(parent.CreatedAt.Add(-leeway)) {
		return fmt.Errorf("the receipt was created at %s, more than %s before its parent (%s): one of the two clocks is wrong",
			p.CreatedAt.Format(time.RFC3339Nano), leeway, parent.CreatedAt.Format(time.RFC3339Nano))
	}
	return nil
}

// checkEvent returns an error whose text follows the name of the lifecycle event.
func checkEvent(p *receipt.Payload, parent *receipt.Receipt, earlier Earlier) error {
	switch p.Lifecycle.Event {
	case receipt.LifecycleNew:
		return checkNew(&p.Lifecycle)
	case receipt.LifecycleReload:
		return checkReload(p, parent)
	case receipt.LifecycleBranch:
		return checkBranch(p, parent)
	case receipt.LifecycleComposite:
		return checkComposite(p.Lifecycle.Constituents, earlier)
	case receipt.LifecycleFineTune:
		return checkFineTune(p, earlier)
	}
	return errors.New("is not known")
}

func checkNew(l *receipt.Lifecycle) error {
	if l.BranchIndex != 0 || l.ReloadCount != 0 || len(l.Constituents) > 0 || l.BaseSystemID != nil {
		return errors.New("must leave the other lifecycle members at their defaults")
	}
	return nil
}

func checkReload(p *receipt.Payload, parent *receipt.Receipt) error {
	switch {
	case p.AncestryDepth == 0:
		return errors.New("needs a parent")
	case parent != nil && (p.Deployer != parent.Deployer || p.SystemID != parent.SystemID || p.InstanceID != parent.InstanceID):
		return errors.New("needs its parent's deployer, system_id and instance_id")
	case p.Lifecycle.ReloadCount < 1 || p.Lifecycle.BranchIndex != 0:
		return errors.New("needs a reload_count of 1 or more, and a branch_index of 0")
	}
	return nil
}

func checkBranch(p *receipt.Payload, parent *receipt.Receipt) error {
	switch {
	case p.AncestryDepth == 0:
		return errors.New("needs a parent")
	case parent != nil && (p.SystemID != parent.SystemID || p.InstanceID == parent.InstanceID):
		return errors.New("needs its parent's system_id, and another instance_id")
	case p.Lifecycle.BranchIndex < 1:
		return errors.New("needs a branch_index of 1 or more")
	}
	return nil
}

func checkComposite(constituents []string, earlier Earlier) error {
	distinct := make(map[string]bool, len(constituents))
	for _, instance := range constituents {
		distinct[instance] = true
	}
	if len(constituents) < 2 || len(distinct) < len(constituents) {
		return errors.New("needs two or more constituents, all distinct")
	}
	for _, instance := range constituents {
		if !earlier.HasInstance(instance) {
			return fmt.Errorf("needs each constituent to be the instance_id of an ancestor, or of a receipt in an auxiliary chain, and %q is not", instance)
		}
	}
	return nil
}

func checkFineTune(p *receipt.Payload, earlier Earlier) error {
	base := p.Lifecycle.BaseSystemID
	if base == nil || *base == p.SystemID {
		return errors.New("needs a base_system_id other than its own system_id")
	}
	if !earlier.HasSystem(*base) {
		return fmt.Errorf("needs its base to be the system_id of an ancestor, or of a receipt in an auxiliary chain, and %q is not", *base)
	}
	return nil
}
