package attest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// An anchor is all that a child must say of its parent.
type anchor struct {
	id                 receipt.Hash
	deployer, instance string
	depth              int
}

func anchorOf(parent *receipt.Receipt) anchor {
	return anchor{id: parent.ID, deployer: parent.Deployer, instance: parent.InstanceID, depth: parent.AncestryDepth}
}

// checkLink reports why r does not follow parent, which is nil for a root.
func checkLink(parent, r *receipt.Receipt, ancestry *receipt.Ancestry) error {
	switch {
	case len(r.ChainProof.Signatures) != len(r.ChainProof.CoSigners):
		return errors.New("it needs one edge signature for each co-signer")
	case len(r.ChainProof.CoSigners) > 0 && (parent == nil || r.ChainProof.Design != receipt.SignedDAG):
		return errors.New("only a signed_dag receipt with a parent has co-signers")
	case parent != nil:
		return anchorOf(parent).checkChild(&r.Payload, ancestry)
	case r.AncestryDepth != 0 || r.ParentID != nil:
		return errors.New("it stands first, but is not a root")
	}
	return checkCommitment(&r.Payload, ancestry)
}

// checkDraft reports why a draft is not ready to be co-signed under this parent.
func (a anchor) checkDraft(draft *receipt.Draft) error {
	if draft == nil || draft.ChainProof.Design != receipt.SignedDAG || len(draft.ChainProof.Signatures) > 0 {
		return errors.New("it must be signed_dag, with no edge signatures yet")
	}
	var parentOnly receipt.Ancestry
	parentOnly.Add(a.id)
	return a.checkChild(&draft.Payload, &parentOnly)
}

func (a anchor) checkChild(child *receipt.Payload, ancestry *receipt.Ancestry) error {
	if child.AncestryDepth != a.depth+1 {
		return fmt.Errorf("ancestry_depth must be %d, not %d", a.depth+1, child.AncestryDepth)
	}
	if child.ParentID == nil || *child.ParentID != a.instance {
		return errors.New("parent_id is not its parent's instance_id")
	}
	if err := checkCommitment(child, ancestry); err != nil || child.ChainProof.Design != receipt.SignedDAG {
		return err
	}
	return a.checkCoSigners(child)
}

func checkCommitment(p *receipt.Payload, ancestry *receipt.Ancestry) error {
	want := ancestry.Proof(p.ChainProof.Design, p.SchemaVersion)
	if p.ChainProof.PrevHash != want.PrevHash || p.ChainProof.MerkleRoot != want.MerkleRoot {
		return errors.New("chain_proof does not commit to its ancestors")
	}
	return nil
}

func (a anchor) checkCoSigners(child *receipt.Payload) error {
	names := child.ChainProof.CoSigners
	if len(names) > receipt.MaxCoSigners {
		return fmt.Errorf("an edge may have at most %d co-signers", receipt.MaxCoSigners)
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("%q co-signs twice", name)
		}
	}
	if !slices.Contains(names, a.deployer) || !slices.Contains(names, child.Deployer) {
		return errors.New("co_signers must name the deployers of both parent and child")
	}
	return nil
}
