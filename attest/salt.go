package attest

import "github.com/verifierd/verifierd/receipt"

// saltOutput salts the output hash of an input or a tool result, and returns the new
// salt. Bundles are sent to partners, who could otherwise confirm a guess at a short
// prompt. Any other payload keeps its plain hash, and the result is nil.
func saltOutput(p *receipt.Payload) *receipt.Salt {
	if !p.MayBeSalted() {
		return nil
	}
	salt := receipt.NewSalt()
	p.OutputHash = salt.Hash(p.OutputHash)
	p.OutputSalted = true
	return &salt
}

// OutputSalt returns the salt of the leaf's content, if the leaf is an input or a
// tool's result that was signed in this process, and otherwise nil.
//
// The salt is in no bundle, so a chain that was parsed has none. Keep it with the
// content: without it, nobody can verify, retain or search for those bytes.
func (c *Chain) OutputSalt() *receipt.Salt {
	if c == nil || c.outputSalt == nil {
		return nil
	}
	return new(*c.outputSalt)
}

// OutputSalts returns [Chain.OutputSalt] for each receipt from the root to the leaf.
// That is the list that a verifier takes as output_salts.
func (c *Chain) OutputSalts() []*receipt.Salt {
	salts := make([]*receipt.Salt, c.Len())
	for at := c; at != nil; at = at.parent {
		salts[at.leaf.AncestryDepth] = at.OutputSalt()
	}
	return salts
}
