package attest

import (
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// Chain is a receipt together with its ancestors and the branches that they joined.
// Its JSON form is a bundle.
//
// A Chain is immutable: signing returns a new Chain that shares its parent's memory.
// Any number of goroutines may extend the same one, and extending it costs the same
// at any length.
type Chain struct {
	leaf   *receipt.Receipt
	parent *Chain
	// jump is an ancestor, often a distant one, or nil for a root. See prefix.
	jump *Chain

	// outputSalt is set only by signing, and is never serialised.
	outputSalt *receipt.Salt
	// text is set only on a root that was parsed.
	text *bundleText
	// joins is set only by signing, and has the chains that the leaf depends on.
	joins []*Chain

	// These fields sum up the chain, leaf included, so that extending it needs no walk
	// through its ancestors.
	auxiliary *auxiliaryList
	expires   time.Time // the earliest expiry in the bundle
	ancestry  receipt.Ancestry
	turns     openTurns
	node      *lineage.Node

	// signedBy caches which of this process's keys signed the leaf, once that is known.
	signedBy atomic.Pointer[key]
}

// ParseChain reads a bundle from JSON, and returns its chain as [Resume] does.
func ParseChain(bundle []byte) (*Chain, error) {
	b, err := receipt.ParseBundle(bundle)
	if err != nil {
		return nil, err
	}
	return resume(b, &bundleText{size: len(bundle)})
}

// Resume returns the chain in a bundle that was made elsewhere, so that it can be
// extended or joined. It returns an error if a receipt is malformed or does not link
// to the one before. It does not check signatures, so have a verifier inspect a
// bundle before you trust it.
func Resume(bundle *receipt.Bundle) (*Chain, error) {
	if bundle == nil {
		return nil, errors.New("the bundle is missing")
	}
	if err := bundle.Err(); err != nil {
		return nil, err
	}
	return resume(bundle, nil)
}

func resume(bundle *receipt.Bundle, text *bundleText) (*Chain, error) {
	main := &Chain{text: text}
	graph := lineage.Graph{}
	for i, receipts := range bundle.AuxiliaryChains {
		auxiliary, err := link(receipts, &Chain{text: text}, graph)
		if err != nil {
			return nil, fmt.Errorf("auxiliary chain %d, %w", i, err)
		}
		main.auxiliary = main.auxiliary.followedBy(auxiliary)
		main.expireBy(auxiliary.expires)
	}
	return link(bundle.Chain, main, graph)
}

// link builds a Chain from receipts, checking that each follows the one before. The
// root goes into next, which must not have a leaf yet. The graph holds the bundle's
// earlier receipts.
func link(receipts receipt.Chain, next *Chain, graph lineage.Graph) (*Chain, error) {
	if len(receipts) == 0 {
		return nil, errors.New("the chain is empty")
	}
	var node *lineage.Node
	for position, r := range receipts {
		if err := checkLink(next.parent.Leaf(), r, &next.ancestry); err != nil {
			return nil, fmt.Errorf("receipt %d: %w", position, err)
		}
		node, _ = graph.Add(r, node)
		next.node = node
		next.seal(r)
		next = next.child()
	}
	return next.parent, nil
}

// child returns an extension of c that has no leaf yet. Call seal to give it one.
func (c *Chain) child() *Chain {
	if c == nil {
		return new(Chain)
	}
	next := &Chain{parent: c, jump: c, auxiliary: c.auxiliary, expires: c.expires, ancestry: c.ancestry, turns: c.turns}
	if c.jump != nil && c.Len()-c.jump.Len() == c.jump.Len()-c.jump.jump.Len() {
		next.jump = c.jump.jump
	}
	return next
}

func (c *Chain) seal(leaf *receipt.Receipt) {
	c.leaf = leaf
	c.node.Seal(&leaf.Draft)
	c.expireBy(leaf.ExpiresAt)
	c.ancestry = c.ancestry.With(leaf.ID)
	c.turns = c.turns.after(leaf)
}

// prefix returns the chain of the first length receipts of c, or c if it is shorter.
// It takes O(log n) steps, because child merges each two jumps of equal length into
// one, as in Myers's applicative random-access stack.
func (c *Chain) prefix(length int) *Chain {
	for c.Len() > length {
		if c.jump.Len() >= length {
			c = c.jump
		} else {
			c = c.parent
		}
	}
	return c
}

// contains reports whether c is other, or descends from it.
func (c *Chain) contains(other *Chain) bool {
	return c.Len() >= other.Len() && c.prefix(other.Len()).leaf.ID == other.leaf.ID
}

func (c *Chain) expireBy(t time.Time) {
	if c.expires.IsZero() || t.Before(c.expires) {
		c.expires = t
	}
}

// Leaf returns the last receipt, or nil for a nil chain.
func (c *Chain) Leaf() *receipt.Receipt {
	if c == nil {
		return nil
	}
	return c.leaf
}

// Parent returns the chain without its leaf, or nil for a root or a nil chain.
func (c *Chain) Parent() *Chain {
	if c == nil {
		return nil
	}
	return c.parent
}

// OpenInput returns the input of the turn that an instance has open at the chain's
// leaf, or nil if it has none or the chain is nil.
func (c *Chain) OpenInput(deployer, instance string) *receipt.Receipt {
	if c == nil {
		return nil
	}
	turn := c.turns.ofInstance(deployer, instance)
	if turn == nil {
		return nil
	}
	return turn.input
}

// Len returns the number of receipts from root to leaf.
func (c *Chain) Len() int {
	if c == nil {
		return 0
	}
	return c.leaf.AncestryDepth + 1
}

// Bundle returns the bundle to send with the output. The caller may change its
// slices, but not the receipts in them.
func (c *Chain) Bundle() *receipt.Bundle {
	bundle := &receipt.Bundle{Chain: c.receipts()}
	for _, auxiliary := range c.auxiliary.chainsNotIn(nil) {
		bundle.AuxiliaryChains = append(bundle.AuxiliaryChains, auxiliary.receipts())
	}
	return bundle
}

// MarshalJSON returns the bundle as a single line, even if its receipts were
// indented when they were parsed.
func (c *Chain) MarshalJSON() ([]byte, error) {
	if c.Leaf() == nil {
		return nil, errors.New("the chain is empty")
	}
	bundle := jsontext.Value(c.Bundle().AppendJSON(nil))
	err := bundle.Compact()
	return bundle, err
}

// UnmarshalJSON reads a bundle as [ParseChain] does. It overwrites c, so call it
// only on a Chain that is not yet in use.
func (c *Chain) UnmarshalJSON(bundle []byte) error {
	parsed, err := ParseChain(bundle)
	if err != nil {
		return err
	}
	*c = Chain{
		leaf: parsed.leaf, parent: parsed.parent, jump: parsed.jump, text: parsed.text, node: parsed.node,
		auxiliary: parsed.auxiliary, expires: parsed.expires, ancestry: parsed.ancestry, turns: parsed.turns,
	}
	return nil
}

func (c *Chain) receipts() receipt.Chain {
	receipts := make(receipt.Chain, c.Len())
	for r := range c.backward() {
		receipts[r.AncestryDepth] = r
	}
	return receipts
}

// backward yields the receipts from leaf to root.
func (c *Chain) backward() iter.Seq[*receipt.Receipt] {
	return func(yield func(*receipt.Receipt) bool) {
		for at := c; at != nil && yield(at.leaf); at = at.parent {
		}
	}
}

// known yields the receipts that the leaf of c may refer to, its parent first.
func (c *Chain) known() iter.Seq[*receipt.Receipt] {
	return func(yield func(*receipt.Receipt) bool) {
		for chain, rest := c.parent, c.auxiliary; ; chain, rest = rest.last, rest.before {
			for r := range chain.backward() {
				if !yield(r) {
					return
				}
			}
			if rest == nil {
				return
			}
		}
	}
}

// childProof returns the proof that a child of c must carry, without co-signers.
func (c *Chain) childProof(design receipt.Design, version receipt.Version) receipt.Proof {
	if c == nil {
		return new(receipt.Ancestry).Proof(design, version)
	}
	return c.ancestry.Proof(design, version)
}
