package attest

import (
	"errors"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// join returns an extension of c that has no leaf yet, with the branches among its
// auxiliary chains. It returns an error if the bundle would have too many receipts.
func (c *Chain) join(branches []*Chain) (*Chain, error) {
	if c != nil && c.leaf == nil || slices.ContainsFunc(branches, func(b *Chain) bool { return b.Leaf() == nil }) {
		return nil, errors.New("a parent or joined chain is empty")
	}
	next := c.child()
	if len(branches) > 0 {
		next.merge(branches)
	}
	if c.Len()+1+next.auxiliarySize > receipt.MaxReceipts {
		return nil, receipt.ErrTooManyReceipts
	}
	return next, nil
}

// merge adds the branches to the auxiliary chains of c, each after the chains that
// it depends on. It skips a branch that is already part of the main chain.
func (c *Chain) merge(branches []*Chain) {
	list := auxiliaryList{holds: map[receipt.Hash]bool{}}
	list.add(c.auxiliary...)
	for _, branch := range branches {
		if !c.parent.contains(branch) {
			list.add(branch.auxiliary...)
			list.add(branch)
			c.expireBy(branch.expires)
		}
	}
	c.auxiliary = list.chains
	c.auxiliarySize = 0
	for _, auxiliary := range list.chains {
		c.auxiliarySize += auxiliary.Len()
	}
}

// contains reports whether c is prefix, or descends from it.
func (c *Chain) contains(prefix *Chain) bool {
	for c.Len() > prefix.Len() {
		c = c.parent
	}
	return c != nil && c.leaf.ID == prefix.leaf.ID
}

// An auxiliaryList builds a bundle's auxiliary chains, leaving out those whose
// receipts it already holds.
type auxiliaryList struct {
	chains []*Chain
	holds  map[receipt.Hash]bool
}

func (l *auxiliaryList) add(chains ...*Chain) {
	for _, chain := range chains {
		if l.holds[chain.leaf.ID] {
			continue
		}
		// A chain makes its own prefix redundant. Only a prefix at the end of the list can
		// be dropped, because the chains after an earlier one may depend on it.
		for len(l.chains) > 0 && chain.contains(l.chains[len(l.chains)-1]) {
			l.chains = l.chains[:len(l.chains)-1]
		}
		l.chains = append(l.chains, chain)
		for r := range chain.backward() {
			l.holds[r.ID] = true
		}
	}
}
