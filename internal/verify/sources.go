package verify

import (
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// Sources returns the receipts that the leaf was built on: the main chain, and every
// receipt that it reaches through parent links and depends_on. Each appears once, in
// the order of the bundle, and so after everything that it depends on. The caller
// must not change the slice.
//
// It takes linear time. The list is complete only for a bundle that passes the
// lineage check, in which a receipt depends only on earlier receipts.
func Sources(bundle *receipt.Bundle) []*receipt.Receipt {
	if len(bundle.AuxiliaryChains) == 0 {
		return bundle.Chain
	}
	reached := make(map[receipt.Hash]bool, len(bundle.Chain))
	reach := func(r *receipt.Receipt) {
		reached[r.ID] = true
		for _, id := range r.DependsOn {
			reached[id] = true
		}
	}
	for _, r := range bundle.Chain {
		reach(r)
	}
	// Every reference points backwards, so one pass from the end finds them all.
	for _, chain := range slices.Backward(bundle.AuxiliaryChains) {
		childIsSource := false
		for _, r := range slices.Backward(chain) {
			if childIsSource || reached[r.ID] {
				reach(r)
				childIsSource = true
			}
		}
	}
	var sources []*receipt.Receipt
	for r := range bundle.Receipts() {
		if reached[r.ID] {
			sources = append(sources, r)
			delete(reached, r.ID)
		}
	}
	return sources
}

// JoinedDeployers returns, sorted, the deployers of the sources that are not in
// the main chain. It returns nil for a bundle with a malformed receipt.
func JoinedDeployers(bundle *receipt.Bundle) []string {
	if len(bundle.AuxiliaryChains) == 0 || bundle.Err() != nil {
		return nil
	}
	inMainChain := make(map[receipt.Hash]bool, len(bundle.Chain))
	for _, r := range bundle.Chain {
		inMainChain[r.ID] = true
	}
	var deployers []string
	for _, source := range Sources(bundle) {
		if !inMainChain[source.ID] {
			deployers = append(deployers, source.Deployer)
		}
	}
	return distinct(deployers)
}

// findReferenceOutside returns the first source whose lifecycle names an instance
// or a system that no earlier source has, and that name. Nothing signed says whose
// receipt the name means, so a relay could supply any chain that uses it.
func findReferenceOutside(sources []*receipt.Receipt) (*receipt.Receipt, string) {
	instances := map[string]bool{}
	systems := map[string]bool{}
	for _, source := range sources {
		switch lifecycle := &source.Lifecycle; lifecycle.Event {
		case receipt.LifecycleComposite:
			for _, name := range lifecycle.Constituents {
				if !instances[name] {
					return source, name
				}
			}
		case receipt.LifecycleFineTune:
			if name := lifecycle.BaseSystemID; name != nil && !systems[*name] {
				return source, *name
			}
		}
		instances[source.InstanceID] = true
		systems[source.SystemID] = true
	}
	return nil, ""
}
