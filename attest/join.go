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
	next.joins = slices.Clone(branches)
	for _, branch := range branches {
		if next.isTooLarge() {
			break
		}
		next.merge(branch)
	}
	if next.isTooLarge() {
		return nil, receipt.ErrTooManyReceipts
	}
	return next, nil
}

// isTooLarge reports whether the bundle of c has no room for the leaf that it lacks.
func (c *Chain) isTooLarge() bool {
	return c.parent.Len()+c.auxiliary.receipts() >= receipt.MaxReceipts
}

// merge adds the branch to the auxiliary chains of c, after the chains that it
// depends on. It skips a branch that the bundle already holds.
func (c *Chain) merge(branch *Chain) {
	if c.parent.contains(branch) || c.auxiliary.holds(branch) {
		return
	}
	for _, dependency := range branch.auxiliary.chainsNotIn(c.auxiliary) {
		if !c.auxiliary.holds(dependency) {
			c.auxiliary = c.auxiliary.with(dependency)
		}
	}
	c.auxiliary = c.auxiliary.with(branch)
	c.expireBy(branch.expires)
}

// An auxiliaryList is an immutable list of a bundle's auxiliary chains, in the order
// that a verifier needs. It is linked from the end, so a longer list shares a shorter
// one. Nil is the empty list.
type auxiliaryList struct {
	before *auxiliaryList
	last   *Chain
	total  int // the number of receipts in the whole list

	// These are copied from last, so that holds reads little memory.
	lastLen int
	lastID  receipt.Hash
}

func (l *auxiliaryList) receipts() int {
	if l == nil {
		return 0
	}
	return l.total
}

func (l *auxiliaryList) followedBy(chain *Chain) *auxiliaryList {
	return &auxiliaryList{before: l, last: chain, total: l.receipts() + chain.Len(), lastLen: chain.Len(), lastID: chain.leaf.ID}
}

// with is like followedBy, but drops what the chain makes redundant. Only a prefix of
// it at the end of the list can be dropped, because the chains after an earlier one
// may depend on it.
func (l *auxiliaryList) with(chain *Chain) *auxiliaryList {
	for l != nil && chain.contains(l.last) {
		l = l.before
	}
	return l.followedBy(chain)
}

// holds reports whether the chain is in the list, or is a prefix of one that is.
func (l *auxiliaryList) holds(chain *Chain) bool {
	length, id := chain.Len(), chain.leaf.ID
	for ; l != nil; l = l.before {
		if l.lastID == id || l.lastLen > length && l.last.contains(chain) {
			return true
		}
	}
	return false
}

// chainsNotIn returns the chains of l in order, without the start of the list whose
// memory it shares with other.
func (l *auxiliaryList) chainsNotIn(other *auxiliaryList) []*Chain {
	var chains []*Chain
	for l != nil && l != other {
		if other.receipts() > l.total {
			other = other.before
			continue
		}
		chains = append(chains, l.last)
		l = l.before
	}
	slices.Reverse(chains)
	return chains
}
