package attest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// A parentRef holds the parts of a parent receipt that its child must agree with. A
// grant keeps one instead of the whole receipt.
type parentRef struct {
	id                 receipt.Hash
	deployer, instance string
	depth              int
}

func parentRefOf(parent *receipt.Receipt) parentRef {
	return parentRef{id: parent.ID, deployer: parent.Deployer, instance: parent.InstanceID, depth: parent.AncestryDepth}
}

// checkLink returns an error if r cannot be the child of parent, which is nil for a
// root. The ancestry holds the ids of the receipts before r.
func checkLink(parent, r *receipt.Receipt, ancestry *receipt.Ancestry) error {
	switch {
	case len(r.ChainProof.Signatures) != len(r.ChainProof.CoSigners):
		return errors.New("it needs one edge signature for each co-signer")
	case len(r.ChainProof.CoSigners) > 0 && (parent == nil || r.ChainProof.Design != receipt.SignedDAG):
		return errors.New("only a signed_dag receipt with a parent has co-signers")
	case parent != nil:
		return parentRefOf(parent).checkChild(&r.Payload, ancestry)
	case r.AncestryDepth != 0 || r.ParentID != nil:
		return errors.New("it stands first, but is not a root")
	}
	return checkCommitment(&r.Payload, ancestry)
}

// checkDraft returns an error unless the draft is a child of this parent and is
// ready to be co-signed.
func (ref parentRef) checkDraft(draft *receipt.Draft) error {
	if draft == nil || draft.ChainProof.Design != receipt.SignedDAG || len(draft.ChainProof.Signatures) > 0 {
		return errors.New("it must be signed_dag, with no edge signatures yet")
	}
	var parentOnly receipt.Ancestry
	parentOnly.Add(ref.id)
	return ref.checkChild(&draft.Payload, &parentOnly)
}

func (ref parentRef) checkChild(child *receipt.Payload, ancestry *receipt.Ancestry) error {
	if child.AncestryDepth != ref.depth+1 {
		return fmt.Errorf("ancestry_depth must be %d, not %d", ref.depth+1, child.AncestryDepth)
	}
	if child.ParentID == nil || *child.ParentID != ref.instance {
		return errors.New("parent_id is not its parent's instance_id")
	}
	if err := checkCommitment(child, ancestry); err != nil {
		return err
	}
	if child.ChainProof.Design != receipt.SignedDAG {
		return nil
	}
	return ref.checkCoSigners(child)
}

func checkCommitment(p *receipt.Payload, ancestry *receipt.Ancestry) error {
	want := ancestry.Proof(p.ChainProof.Design, p.SchemaVersion)
	if p.ChainProof.PrevHash != want.PrevHash || p.ChainProof.MerkleRoot != want.MerkleRoot {
		return errors.New("chain_proof does not commit to its ancestors")
	}
	return nil
}

func (ref parentRef) checkCoSigners(child *receipt.Payload) error {
	names := child.ChainProof.CoSigners
	if len(names) > receipt.MaxCoSigners {
		return fmt.Errorf("an edge may have at most %d co-signers", receipt.MaxCoSigners)
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("%q co-signs twice", name)
		}
	}
	if !slices.Contains(names, ref.deployer) || !slices.Contains(names, child.Deployer) {
		return errors.New("co_signers must name the deployers of both parent and child")
	}
	return nil
}
