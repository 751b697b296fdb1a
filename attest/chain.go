package attest

import (
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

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

	// outputSalt is set only by signing, and is never serialised.
	outputSalt *receipt.Salt

	// auxiliary lists the joined chains in the order that a verifier needs. Other Chains
	// share the slice, so it must not be written to.
	auxiliary     []*Chain
	auxiliarySize int       // the number of receipts in auxiliary
	expires       time.Time // the earliest expiry in the bundle

	// signedBy caches which of this process's keys signed the leaf, once that is known.
	signedBy atomic.Pointer[key]
	// ancestry caches the Merkle state. See takeAncestry.
	ancestry atomic.Pointer[receipt.Ancestry]
}

// ParseChain reads a bundle from JSON, and returns its chain as [Resume] does.
func ParseChain(bundle []byte) (*Chain, error) {
	b, err := receipt.ParseBundle(bundle)
	if err != nil {
		return nil, err
	}
	return Resume(b)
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
	main := new(Chain)
	for i, receipts := range bundle.AuxiliaryChains {
		auxiliary, err := link(receipts, new(Chain))
		if err != nil {
			return nil, fmt.Errorf("auxiliary chain %d, %w", i, err)
		}
		main.auxiliary = append(main.auxiliary, auxiliary)
		main.auxiliarySize += auxiliary.Len()
		main.expireBy(auxiliary.expires)
	}
	return link(bundle.Chain, main)
}

// link builds a Chain from receipts, checking that each follows the one before. The
// root goes into next, which must not have a leaf yet.
func link(receipts receipt.Chain, next *Chain) (*Chain, error) {
	if len(receipts) == 0 {
		return nil, errors.New("the chain is empty")
	}
	var ancestry receipt.Ancestry
	for position, r := range receipts {
		if err := checkLink(next.parent.Leaf(), r, &ancestry); err != nil {
			return nil, fmt.Errorf("receipt %d: %w", position, err)
		}
		ancestry.Add(r.ID)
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
	return &Chain{parent: c, auxiliary: c.auxiliary, auxiliarySize: c.auxiliarySize, expires: c.expires}
}

func (c *Chain) seal(leaf *receipt.Receipt) {
	c.leaf = leaf
	c.expireBy(leaf.ExpiresAt)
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
	for _, auxiliary := range c.auxiliary {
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
	*c = Chain{leaf: parsed.leaf, parent: parsed.parent, auxiliary: parsed.auxiliary, auxiliarySize: parsed.auxiliarySize, expires: parsed.expires}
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

// known yields the receipts that the leaf of c may refer to.
func (c *Chain) known() iter.Seq[*receipt.Receipt] {
	return func(yield func(*receipt.Receipt) bool) {
		for _, chain := range append([]*Chain{c.parent}, c.auxiliary...) {
			for r := range chain.backward() {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// childProof returns the proof that a child of c must carry, without co-signers.
func (c *Chain) childProof(design receipt.Design, version receipt.Version) receipt.Proof {
	if c != nil && design == receipt.Merkle {
		ancestry := c.takeAncestry()
		defer c.ancestry.Store(ancestry)
		return ancestry.Proof(design, version)
	}
	var parentOnly receipt.Ancestry
	if c != nil {
		parentOnly.Add(c.leaf.ID)
	}
	return parentOnly.Proof(design, version)
}

// takeAncestry returns the Merkle state of c, which the caller then owns. It takes
// the cached state from c or its parent, so the state is handed down a growing chain
// and is rebuilt only where the chain forks.
func (c *Chain) takeAncestry() *receipt.Ancestry {
	if ancestry := c.ancestry.Swap(nil); ancestry != nil {
		return ancestry
	}
	if c.parent != nil {
		if ancestry := c.parent.ancestry.Swap(nil); ancestry != nil {
			ancestry.Add(c.leaf.ID)
			return ancestry
		}
	}
	ancestry := new(receipt.Ancestry)
	for _, r := range c.receipts() {
		ancestry.Add(r.ID)
	}
	return ancestry
}
