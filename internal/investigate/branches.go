package investigate

import (
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// A mention is one way in which a receipt refers to another that it must know.
type mention struct {
	id               receipt.Hash
	instance, system string
}

func mentionsOf(r *receipt.Receipt) [3]mention {
	return [...]mention{{id: r.ID}, {instance: r.InstanceID}, {system: r.SystemID}}
}

// mentionedBy returns what a receipt refers to, its parent aside.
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

// wants holds the mentions that no receipt has answered yet.
type wants map[mention]bool

// pass moves back over a chain, whose receipts answer the mentions after them and add their own.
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

// needed cuts a chain after the last receipt that is wanted.
func (w wants) needed(chain receipt.Chain) receipt.Chain {
	for position, r := range slices.Backward(chain) {
		if m := mentionsOf(r); w[m[0]] || w[m[1]] || w[m[2]] {
			return chain[:position+1]
		}
	}
	return nil
}

// branchesFor returns the stored auxiliary chains that a chain rests on, and
// no others: a bundle's other branches are none of this reader's business.
func branchesFor(chain receipt.Chain, links []*link) (branches []receipt.Chain) {
	wanted, seen := wants{}, map[*receipt.Bundle]bool{}
	wanted.pass(chain)
	for _, l := range slices.Backward(links) {
		for _, bundle := range slices.Backward(l.bundles) {
			if seen[bundle] || len(wanted) == 0 {
				continue
			}
			seen[bundle] = true
			for _, branch := range slices.Backward(bundle.AuxiliaryChains) {
				if branch = wanted.needed(branch); branch != nil {
					wanted.pass(branch)
					branches = append(branches, branch)
				}
			}
		}
	}
	slices.Reverse(branches)
	return branches
}
