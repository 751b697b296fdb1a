package verify

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkAncestry requires the receipt's depth, parent_id and chain proof to match the
// receipts before it, and a root's deployer to be allowed to start chains.
func (c *chain) checkAncestry(position int) *fault {
	r, parent := c.receipts[position], c.parent(position)
	if parent != nil {
		c.ancestry.Add(parent.ID)
	} else if c.mayStartBelowRoot() {
		claimedParent, _ := r.ChainProof.PrevHash.Hash()
		c.ancestry.Add(claimedParent)
		c.firstDepth = r.AncestryDepth
	}
	depth := c.firstDepth + position
	switch {
	case r.AncestryDepth != depth:
		return faultf(api.DepthMismatch, "ancestry_depth is %d, but the receipt stands at depth %d: receipts are missing or out of order", r.AncestryDepth, depth)
	case depth == 0 && r.ParentID != nil:
		return faultf(api.ParentMismatch, "parent_id is %q, but a root's must be null", *r.ParentID)
	case parent != nil && (r.ParentID == nil || *r.ParentID != parent.InstanceID):
		return faultf(api.ParentMismatch, "parent_id is not %q, the instance_id of the receipt before", parent.InstanceID)
	}
	if fault := c.checkCommitments(r, depth); fault != nil {
		return fault
	}
	if depth == 0 && !c.registry.Deployer(r.Deployer).MayRoot {
		return faultf(api.RootNotAllowed, "deployer %q may not start a chain", r.Deployer)
	}
	return nil
}

// mayStartBelowRoot reports whether this chain may lack its first ancestors. That is
// allowed in a review, and in a deposit in which every receipt names its parent by
// receipt id, so that the missing part can be linked later.
func (c *chain) mayStartBelowRoot() bool {
	if !c.isMain || c.receipts[0].AncestryDepth == 0 {
		return false
	}
	return c.Purpose == review || c.Purpose == Deposit &&
		!slices.ContainsFunc(c.receipts, func(r *receipt.Receipt) bool {
			_, isHash := r.ChainProof.PrevHash.Hash()
			return !isHash || r.ParentID == nil
		})
}

// checkCommitments requires the chain proof to hold the hashes that its design calls
// for, and to list co-signers only where the design has them.
func (c *chain) checkCommitments(r *receipt.Receipt, depth int) *fault {
	proof := &r.ChainProof
	want := c.ancestry.Proof(proof.Design, r.SchemaVersion)
	if _, isHash := proof.MerkleRoot.Hash(); isHash && proof.Design == receipt.Merkle && c.isPartial() {
		want.MerkleRoot = proof.MerkleRoot // The root cannot be recomputed without the missing ancestors.
	}
	switch {
	case proof.PrevHash != want.PrevHash:
		return faultf(api.CommitmentMismatch, "prev_hash is %s, but %s under %s needs %s here: the receipt was not made for these ancestors", proof.PrevHash, proof.Design, r.SchemaVersion, want.PrevHash)
	case proof.MerkleRoot != want.MerkleRoot:
		return faultf(api.CommitmentMismatch, "merkle_root is %s, but %s needs %s here: the receipt was not made for these ancestors", proof.MerkleRoot, proof.Design, want.MerkleRoot)
	case (proof.Design != receipt.SignedDAG || depth == 0) && len(proof.CoSigners)+len(proof.Signatures) > 0:
		return faultf(api.CommitmentMismatch, "co_signers and signatures must be empty, except below the root under signed_dag")
	}
	return nil
}
