package attest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// ErrConsentRequired reports that a receipt needs its parent's co-signature, and
// that the statement has no CoSigner that can give it.
var ErrConsentRequired = errors.New("the parent's consent is required")

// CoSigner approves the edge between a parent and a child on behalf of one deployer.
// That is either the parent's deployer, which gives its consent, or a third party.
type CoSigner interface {
	// Deployer returns the name under which the co-signature is listed.
	Deployer() string
	// CoSign returns a signature over child.AppendManifest(nil, parent.ID), or an error
	// if it does not approve the edge.
	CoSign(ctx context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error)
}

// CoSign implements [CoSigner], and approves any well-formed child of parent. If
// this signer's deployer issued the parent, it signs with the key that signed the
// parent. Otherwise it signs as a third party, with its current key.
//
// To approve only the children that you choose, hand out [Grants] instead of the
// signer.
func (s *Signer) CoSign(_ context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error) {
	if err := parent.Err(); err != nil {
		return receipt.Signature{}, fmt.Errorf("the parent is malformed: %w", err)
	}
	k := s.current
	if parent.Deployer == s.deployer {
		parentKey, err := s.keyThatSigned(parent)
		if err != nil {
			return receipt.Signature{}, err
		}
		k = parentKey
	}
	if err := parentRefOf(parent).checkDraft(child); err != nil {
		return receipt.Signature{}, err
	}
	return k.sign(child.AppendManifest(nil, parent.ID))
}

// ownKey is a CoSigner for drafts that this package has just built. Unlike
// Signer.CoSign, it does not check them again.
type ownKey struct {
	*key
	deployer string
}

func (o ownKey) Deployer() string { return o.deployer }

func (o ownKey) CoSign(_ context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error) {
	return o.sign(child.AppendManifest(nil, parent.ID))
}

// addChainProof fills in the payload's chain proof, and returns who must co-sign it.
func (s *Signer) addChainProof(p *receipt.Payload, st *Statement) ([]CoSigner, error) {
	design := st.Design
	if design == "" {
		design = receipt.LinkedList
		if st.Parent != nil && (st.Parent.leaf.Deployer != s.deployer || len(st.CoSigners) > 0) {
			design = receipt.SignedDAG
		}
	}
	p.ChainProof = st.Parent.childProof(design, p.SchemaVersion)
	if st.Parent == nil || design != receipt.SignedDAG {
		if len(st.CoSigners) > 0 {
			return nil, errors.New("only a signed_dag receipt with a parent can be co-signed")
		}
		return nil, nil
	}
	cosigners, err := s.coSigners(st.Parent, st.CoSigners)
	if err != nil {
		return nil, err
	}
	for _, cosigner := range cosigners {
		p.ChainProof.CoSigners = append(p.ChainProof.CoSigners, cosigner.Deployer())
	}
	return cosigners, parentRefOf(st.Parent.leaf).checkCoSigners(p)
}

// coSigners returns the edge's co-signers in order: the parent's deployer, the
// child's deployer if it is a different one, and then any third parties.
func (s *Signer) coSigners(parent *Chain, given []CoSigner) ([]CoSigner, error) {
	if slices.Contains(given, nil) {
		return nil, errors.New("a co-signer is nil")
	}
	deployer := parent.leaf.Deployer
	var consent CoSigner = s
	thirdParties := given
	if i := slices.IndexFunc(given, func(c CoSigner) bool { return c.Deployer() == deployer }); i >= 0 {
		consent = given[i]
		thirdParties = slices.Concat(given[:i], given[i+1:])
	} else if deployer != s.deployer {
		return nil, fmt.Errorf("%w: it belongs to %q, so ask that deployer for a grant or a delegation", ErrConsentRequired, deployer)
	}
	if local, ok := consent.(*Signer); ok {
		k, err := local.keyOf(parent)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrConsentRequired, err)
		}
		consent = ownKey{k, deployer}
	}
	cosigners := []CoSigner{consent}
	if deployer != s.deployer {
		cosigners = append(cosigners, ownKey{s.current, s.deployer})
	}
	return append(cosigners, thirdParties...), nil
}

// collectCoSignatures returns the draft with every co-signature filled in. It asks
// the parent last, so that a failure of another co-signer does not use up the
// parent's grant.
func collectCoSignatures(ctx context.Context, cosigners []CoSigner, parent *receipt.Receipt, draft *receipt.Draft) (*receipt.Draft, error) {
	signatures := make([]receipt.Signature, len(cosigners))
	for i, cosigner := range slices.Backward(cosigners) {
		signature, err := cosigner.CoSign(ctx, parent, draft)
		if err != nil {
			return nil, fmt.Errorf("no co-signature from %q: %w", cosigner.Deployer(), err)
		}
		signatures[i] = signature
	}
	return draft.WithEdgeSignatures(signatures)
}
