package attest

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// ErrKeyFailed reports that a signing key, such as one in a key management service,
// returned an error or an invalid signature.
var ErrKeyFailed = errors.New("the signing key failed")

var errForged = errors.New("names one of our keys, but that key did not sign it")

// Signer issues receipts for one deployer. It is safe for concurrent use.
type Signer struct {
	deployer string
	current  *key
	keys     map[receipt.KeyID]*key

	newestFirst []*key      // the current key, and then the older ones
	rotations   []time.Time // rotations[i] is when newestFirst[i] came into use
}

// NewSigner returns a signer for the deployer that signs with current, which may be
// any Ed25519 [crypto.Signer]. After a key rotation, pass the previous keys as
// older, newest first. They are used only to co-sign children of the receipts that
// they signed, and to seal delegations from their time: see [Signer.WithRotations]. It
// returns an error if the name is invalid or a key is not Ed25519.
func NewSigner(deployer string, current crypto.Signer, older ...crypto.Signer) (*Signer, error) {
	if err := receipt.CheckName(deployer); err != nil {
		return nil, fmt.Errorf("deployer %w", err)
	}
	s := &Signer{deployer: deployer, keys: map[receipt.KeyID]*key{}}
	for _, private := range append([]crypto.Signer{current}, older...) {
		k, err := newKey(private)
		if err != nil {
			return nil, err
		}
		if s.current == nil {
			s.current = k
		}
		s.keys[k.id] = k
		s.newestFirst = append(s.newestFirst, k)
	}
	return s, nil
}

// GenerateSigner returns a signer with a new key that lives only in memory.
func GenerateSigner(deployer string) (*Signer, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return NewSigner(deployer, private)
}

// Deployer returns the name that the signer's receipts carry.
func (s *Signer) Deployer() string { return s.deployer }

// PublicKey returns the current public key. A verifier must pin it before it accepts
// this signer's receipts.
func (s *Signer) PublicKey() ed25519.PublicKey { return bytes.Clone(s.current.public) }

// KeyID returns the id of the current key.
func (s *Signer) KeyID() receipt.KeyID { return s.current.id }

// Sign issues a receipt for the statement, and returns the statement's parent chain
// extended by it. The content of an input or a tool result is salted: see
// [Chain.OutputSalt].
//
// It returns an error, and no receipt, if the statement is malformed or breaks a
// lifecycle or turn rule, and [ErrWrongAnswer] if one of its Answers does not close
// its delegated turn. A breach of an ancestor's terms is [ErrTermsViolated]. Errors that
// concern consent or the key match [ErrConsentRequired], [ErrRefused], [ErrPartnerFailed]
// or [ErrKeyFailed].
func (s *Signer) Sign(ctx context.Context, statement Statement) (*Chain, error) {
	if err := statement.continueStream(s.deployer); err != nil {
		return nil, err
	}
	return s.sign(ctx, &statement, statement.findTurn(s.deployer))
}

// sign issues the receipt for a statement. The turn is the open turn that the
// statement continues, or nil.
func (s *Signer) sign(ctx context.Context, st *Statement, turn *turnState) (*Chain, error) {
	if err := st.continueTurn(turn); err != nil {
		return nil, err
	}
	if err := st.joinAnswers(s.deployer); err != nil {
		return nil, err
	}
	chain, err := st.Parent.join(st.Joins)
	if err != nil {
		return nil, err
	}
	if err := s.checkNotForged(st); err != nil {
		return nil, err
	}
	payload, err := st.payload(s.deployer)
	if err != nil {
		return nil, err
	}
	chain.outputSalt = saltOutput(payload)
	cosigners, err := s.addChainProof(payload, st)
	if err != nil {
		return nil, err
	}
	draft, err := receipt.NewDraft(payload)
	if err != nil {
		return nil, fmt.Errorf("the receipt would be malformed: %w", err)
	}
	if err := chain.checkNextLeaf(draft); err != nil {
		return nil, err
	}
	if len(cosigners) > 0 {
		draft, err = collectCoSignatures(ctx, cosigners, st.Parent.leaf, draft)
		if err != nil {
			return nil, err
		}
	}
	signature, err := s.current.sign(draft.SignedBytes())
	if err != nil {
		return nil, err
	}
	chain.seal(draft.Seal(s.current.id, signature))
	chain.signedBy.Store(s.current)
	return chain, nil
}

// checkNotForged returns an error if the statement builds on a leaf that names one
// of this signer's keys, but does not have a valid signature from it.
func (s *Signer) checkNotForged(st *Statement) error {
	if s.isForged(st.Parent) {
		return fmt.Errorf("the parent %w", errForged)
	}
	if i := slices.IndexFunc(st.Joins, s.isForged); i >= 0 {
		return fmt.Errorf("the leaf of joined chain %d %w", i, errForged)
	}
	if st.Segment != nil && s.isForged(st.Segment.After) {
		return fmt.Errorf("the segment before %w", errForged)
	}
	return nil
}

func (s *Signer) isForged(chain *Chain) bool {
	if chain == nil || chain.leaf.Deployer != s.deployer || s.keys[chain.leaf.KeyID] == nil {
		return false
	}
	_, err := s.keyOf(chain)
	return err != nil
}

// keyOf is like keyThatSigned for a chain's leaf, but caches the result in the
// chain.
func (s *Signer) keyOf(chain *Chain) (*key, error) {
	if k := chain.signedBy.Load(); k != nil && k == s.keys[k.id] {
		return k, nil
	}
	k, err := s.keyThatSigned(chain.leaf)
	if err != nil {
		return nil, err
	}
	chain.signedBy.Store(k)
	return k, nil
}

// keyThatSigned returns which of this signer's keys signed r. It verifies the
// signature, because a key id is public and anyone can put it on a forgery.
func (s *Signer) keyThatSigned(r *receipt.Receipt) (*key, error) {
	if err := r.Err(); err != nil {
		return nil, fmt.Errorf("the parent is malformed: %w", err)
	}
	k := s.keys[r.KeyID]
	switch {
	case r.Deployer != s.deployer:
		return nil, fmt.Errorf("the parent is a receipt of %q, not of %q", r.Deployer, s.deployer)
	case k == nil:
		return nil, fmt.Errorf("the parent was signed by key %s, which this signer does not hold", r.KeyID)
	case !ed25519.Verify(k.public, r.SignedBytes(), r.Signature[:]):
		return nil, fmt.Errorf("the parent names key %s, but that key did not sign it", r.KeyID)
	}
	return k, nil
}

type key struct {
	private crypto.Signer
	public  ed25519.PublicKey
	id      receipt.KeyID
}

func newKey(private crypto.Signer) (*key, error) {
	if private == nil {
		return nil, errors.New("a key is missing")
	}
	if raw, ok := private.(ed25519.PrivateKey); ok {
		// An Ed25519 private key includes its public key, and signing with the wrong one can
		// reveal the secret.
		if len(raw) != ed25519.PrivateKeySize || !raw.Equal(ed25519.NewKeyFromSeed(raw.Seed())) {
			return nil, errors.New("the Ed25519 private key is damaged")
		}
	}
	public, ok := private.Public().(ed25519.PublicKey)
	if !ok || len(public) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("the key must be Ed25519, not %T", private.Public())
	}
	return &key{private: private, public: public, id: receipt.KeyIDOf(public)}, nil
}

// sign signs a message. A signature from an external key is verified before it is
// returned, so that a faulty key cannot produce a receipt.
func (k *key) sign(message []byte) (receipt.Signature, error) {
	if raw, ok := k.private.(ed25519.PrivateKey); ok {
		return receipt.Signature(ed25519.Sign(raw, message)), nil
	}
	signature, err := k.private.Sign(rand.Reader, message, crypto.Hash(0))
	if err != nil {
		return receipt.Signature{}, fmt.Errorf("%w: %w", ErrKeyFailed, err)
	}
	if !ed25519.Verify(k.public, message, signature) {
		return receipt.Signature{}, fmt.Errorf("%w: its signature does not verify under key %s", ErrKeyFailed, k.id)
	}
	return receipt.Signature(signature), nil
}
