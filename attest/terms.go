package attest

import (
	"errors"
	"fmt"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// ErrTermsViolated reports that a receipt, or something that it joins, would breach the
// [receipt.Terms] of one of its ancestors. The error's text names the term, and the
// receipt that set it.
var ErrTermsViolated = errors.New("the chain's terms forbid this")

// placeUnderTerms gives c its node, for the draft that is to become its leaf. It returns
// an error if the verifier's check of terms would fail there.
func (c *Chain) placeUnderTerms(draft *receipt.Draft) error {
	var parent *lineage.Node
	if c.parent != nil {
		parent = c.parent.node
	}
	joined := make([]*lineage.Node, len(c.joins))
	for i, branch := range c.joins {
		joined[i] = branch.node
	}
	c.node = lineage.NewNode(draft, parent, joined)
	err := c.node.CheckTerms(new(lineage.Budget))
	if err == nil || errors.Is(err, lineage.ErrTooMuchWork) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrTermsViolated, err)
}
