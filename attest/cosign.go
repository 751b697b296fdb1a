package attest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// ErrConsentRequired reports an edge that needs the parent's co-signature, and no way to get it.
var ErrConsentRequired = errors.New("the parent's consent is required")

// CoSigner approves an edge on behalf of a deployer: the parent's, or a witness.
type CoSigner interface {
	Deployer() string
	// CoSign signs the manifest of child under parent.
	CoSign(ctx context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error)
}

// CoSign approves any well-formed child: as its parent if this signer's deployer
// issued that, and else as a witness. To approve only children that you chose,
// hand out [Grants] and not the signer.
func (s *Signer) CoSign(_ context.Context, parent *receipt.Receipt, child *receipt.Draft) (signature receipt.Signature, err error) {
	if err := parent.Err(); err != nil {
		return signature, fmt.Errorf("the parent is malformed: %w", err)
	}
	k := s.current
	if parent.Deployer == s.deployer {
		if k, err = s.keyThatSigned(parent); err != nil {
			return signature, err
		}
	}
	if err := anchorOf(parent).checkDraft(child); err != nil {
		return signature, err
	}
	return k.sign(child.AppendManifest(nil, parent.ID))
}

// ownKey co-signs a draft that this package built, and so need not check.
type ownKey struct {
	*key
	deployer string
}

func (o ownKey) Deployer() string { return o.deployer }

func (o ownKey) CoSign(_ context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error) {
	return o.sign(child.AppendManifest(nil, parent.ID))
}

// prove fills in the payload's chain proof, and returns who must co-sign it.
func (s *Signer) prove(p *receipt.Payload, st *Statement) ([]CoSigner, error) {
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
	return cosigners, anchorOf(st.Parent.leaf).checkCoSigners(p)
}

// coSigners lists the parent, the child if that is another deployer, and the witnesses.
func (s *Signer) coSigners(parent *Chain, given []CoSigner) ([]CoSigner, error) {
	if slices.Contains(given, nil) {
		return nil, errors.New("a co-signer is nil")
	}
	deployer := parent.leaf.Deployer
	consent, witnesses := CoSigner(s), given
	if i := slices.IndexFunc(given, func(c CoSigner) bool { return c.Deployer() == deployer }); i >= 0 {
		consent, witnesses = given[i], slices.Concat(given[:i], given[i+1:])
	} else if deployer != s.deployer {
		return nil, fmt.Errorf("%w: it belongs to %q, so ask that deployer for a grant", ErrConsentRequired, deployer)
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
	return append(cosigners, witnesses...), nil
}

// collect asks the parent last, so that another's failure does not use up its grant.
func collect(ctx context.Context, cosigners []CoSigner, parent *receipt.Receipt, draft *receipt.Draft) (_ *receipt.Draft, err error) {
	signatures := make([]receipt.Signature, len(cosigners))
	for i, cosigner := range slices.Backward(cosigners) {
		if signatures[i], err = cosigner.CoSign(ctx, parent, draft); err != nil {
			return nil, fmt.Errorf("no co-signature from %q: %w", cosigner.Deployer(), err)
		}
	}
	return draft.WithEdgeSignatures(signatures)
}
