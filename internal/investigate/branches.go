package investigate

import (
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// A mention is a reference from one receipt to another: by receipt id, by instance id or by
// system id. Only one field is set.
type mention struct {
	id               receipt.Hash
	instance, system string
}

// mentionsOf returns the mentions that would refer to r.
func mentionsOf(r *receipt.Receipt) [3]mention {
	return [...]mention{{id: r.ID}, {instance: r.InstanceID}, {system: r.SystemID}}
}

// mentionedBy returns the mentions that r makes, not counting its parent.
func mentionedBy(r *receipt.Receipt) (mentions []mention) {
	for _, id := range r.DependsOn {
		mentions = append(mentions, mention{id: id})
	}
	switch l := r.Lifecycle; {
	case l.Event == receipt.LifecycleComposite:
		for _, instance := range l.Constituents {
			mentions = append(mentions, mention{instance: instance})
		}
	case l.Event == receipt.LifecycleFineTune && l.BaseSystemID != nil:
		mentions = append(mentions, mention{system: *l.BaseSystemID})
	}
	return mentions
}

// wants is the set of mentions whose receipt has not been found yet.
type wants map[mention]bool

// pass walks a chain from leaf to root. Each receipt resolves the mentions that refer to it,
// and adds those that it makes.
func (w wants) pass(chain receipt.Chain) {
	for _, r := range slices.Backward(chain) {
		for _, m := range mentionsOf(r) {
			delete(w, m)
		}
		for _, m := range mentionedBy(r) {
			w[m] = true
		}
	}
}

// needed returns the chain up to its last wanted receipt, or nil if none is wanted.
func (w wants) needed(chain receipt.Chain) receipt.Chain {
	for position, r := range slices.Backward(chain) {
		if m := mentionsOf(r); w[m[0]] || w[m[1]] || w[m[2]] {
			return chain[:position+1]
		}
	}
	return nil
}

// branchesFor returns the stored auxiliary chains that a chain depends on. It leaves out the
// bundles' other auxiliary chains, which the caller has no right to see.
func branchesFor(chain receipt.Chain, links []*link) (branches []receipt.Chain) {
	wanted := wants{}
	seen := map[*receipt.Bundle]bool{}
	wanted.pass(chain)
	for _, l := range slices.Backward(links) {
		for _, bundle := range slices.Backward(l.bundles) {
			if seen[bundle] || len(wanted) == 0 {
				continue
			}
			seen[bundle] = true
			for _, branch := range slices.Backward(bundle.AuxiliaryChains) {
				branch = wanted.needed(branch)
				if branch != nil {
					wanted.pass(branch)
					branches = append(branches, branch)
				}
			}
		}
	}
	slices.Reverse(branches)
	return branches
}
