package attest

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// ReceivedTask is what a child knows about its task apart from the delegation.
type ReceivedTask struct {
	// Output is the task's bytes as the child received them. For a large task, set
	// OutputHash to their plain SHA-256 instead.
	Output     []byte
	OutputHash *receipt.Hash

	// System is the system that the task must be for. If it is empty, the parent's
	// choice is signed.
	System string
	// Context must have exactly the delegation's tenant and actor, because the child
	// vouches for those. Its request and trace ids are compared only if they are set.
	Context receipt.Context

	// Approve, if set, can refuse the input after all other checks have passed.
	Approve ApproveFunc
}

// Seal signs the input that a parent drafted, and returns the parent's chain extended
// by it. The turn goes on under that chain with no further consent. Seal keeps no
// state, and sealing one delegation again with the same key gives the same receipt.
//
// It returns [ErrBadDelegation] if the delegation is not for this deployer and this
// task, is not valid now, or lacks the co-signature of the key that signed its parent.
// An error from the signer's own key matches [ErrKeyFailed].
//
// Seal cannot tell whose key signed the parent, or whether the task is a replay. Have
// a verifier accept the returned chain before you work on the task.
func (s *Signer) Seal(_ context.Context, delegation *Delegation, task ReceivedTask) (*Chain, error) {
	chain, err := s.checkDelegation(delegation, &task)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadDelegation, err)
	}
	if err := task.Approve.check(&delegation.draft.Payload); err != nil {
		return nil, err
	}
	k := s.keyAt(delegation.draft.CreatedAt)
	cosignatures := []receipt.Signature{delegation.signature}
	if delegation.parent.leaf.Deployer != s.deployer {
		own, err := k.sign(delegation.manifestOf(delegation.draft))
		if err != nil {
			return nil, err
		}
		cosignatures = append(cosignatures, own)
	}
	cosigned, err := delegation.draft.WithEdgeSignatures(cosignatures)
	if err != nil {
		return nil, err
	}
	signature, err := k.sign(cosigned.SignedBytes())
	if err != nil {
		return nil, err
	}
	chain.outputSalt = new(delegation.salt)
	chain.seal(cosigned.Seal(k.id, signature))
	chain.signedBy.Store(k)
	return chain, nil
}

// BeginDelegatedTurn seals a delegation as [Signer.Seal] does, and returns the turn
// that it opens.
func (s *Signer) BeginDelegatedTurn(ctx context.Context, delegation *Delegation, task ReceivedTask) (*Turn, error) {
	input, err := s.Seal(ctx, delegation, task)
	if err != nil {
		return nil, err
	}
	return s.turnOf(input), nil
}

// checkDelegation returns the chain that is to have the input as its leaf, or an error
// if the signer must not seal it.
func (s *Signer) checkDelegation(d *Delegation, task *ReceivedTask) (*Chain, error) {
	if d.isEmpty() {
		return nil, errNoDelegation
	}
	if d.draft.Deployer != s.deployer {
		return nil, fmt.Errorf("it is for the deployer %q, not for %q", d.draft.Deployer, s.deployer)
	}
	if err := task.checkAgainst(d); err != nil {
		return nil, err
	}
	if err := d.checkTimes(time.Now()); err != nil {
		return nil, err
	}
	if err := d.checkConsent(); err != nil {
		return nil, err
	}
	return d.unsealedChain()
}

func (t *ReceivedTask) checkAgainst(d *Delegation) error {
	digest, err := digestOf(t.Output, t.OutputHash)
	if err != nil {
		return err
	}
	if !d.draft.SignsOutput(digest, &d.salt) {
		return errors.New("the task is not the one that the parent delegated: pass its bytes unchanged")
	}
	drafted := d.draft.Context
	for _, member := range []struct {
		name, drafted, given string
		mustRepeat           bool
	}{
		{"system_id", d.draft.SystemID, t.System, false},
		{"context.request_id", drafted.RequestID, t.Context.RequestID, false},
		{"context.trace_id", drafted.TraceID, t.Context.TraceID, false},
		{"context.tenant_id", drafted.TenantID, t.Context.TenantID, true},
		{"context.actor_id", drafted.ActorID, t.Context.ActorID, true},
	} {
		switch {
		case member.given == member.drafted:
		case member.given != "":
			return fmt.Errorf("its %s is %q, not %.256q", member.name, member.drafted, member.given)
		case member.mustRepeat:
			return fmt.Errorf("its %s is %q, which is signed only if the request repeats it", member.name, member.drafted)
		}
	}
	return nil
}

func (d *Delegation) checkTimes(now time.Time) error {
	created, expires := d.draft.CreatedAt, d.draft.ExpiresAt
	switch {
	case created.After(now.Add(lineage.DefaultLeeway)):
		return fmt.Errorf("it is dated %s, more than %s ahead of this clock", created.Format(time.RFC3339), lineage.DefaultLeeway)
	case !now.Before(expires):
		return fmt.Errorf("it expired at %s", expires.Format(time.RFC3339))
	case expires.After(d.parent.expires):
		return fmt.Errorf("it outlasts its parent's bundle, which expires at %s", d.parent.expires.Format(time.RFC3339))
	}
	return nil
}

// checkConsent returns an error unless one key signed both the parent and the edge.
func (d *Delegation) checkConsent() error {
	parent, public := d.parent.leaf, d.publicKey[:]
	switch {
	case receipt.KeyIDOf(public) != parent.KeyID:
		return fmt.Errorf("its public key is not key %s, which the parent names", parent.KeyID)
	case !ed25519.Verify(public, parent.SignedBytes(), parent.Signature[:]):
		return fmt.Errorf("the parent names key %s, but that key did not sign it", parent.KeyID)
	case !ed25519.Verify(public, d.manifestOf(d.draft), d.signature[:]):
		return errors.New("the parent's co-signature is not valid for its draft")
	}
	return nil
}

// WithRotations returns a copy of the signer that knows when its keys were rotated.
// The first time is when the current key replaced the first older key, the second is
// when that one replaced the next, and so on.
//
// The parent dates a delegated input, and a verifier requires a key that was valid at
// that date. [Signer.Seal] therefore uses the key that was current then. Without
// rotation times, it always uses the current key.
//
// It returns an error if there are more times than older keys, or if they are not in
// order from the latest to the earliest.
func (s *Signer) WithRotations(times ...time.Time) (*Signer, error) {
	if older := len(s.newestFirst) - 1; len(times) > older {
		return nil, fmt.Errorf("each rotation time needs an older key, but there are %d times and %d older keys", len(times), older)
	}
	if !slices.IsSortedFunc(times, func(a, b time.Time) int { return b.Compare(a) }) {
		return nil, errors.New("rotation times must be in order from the latest to the earliest")
	}
	rotated := *s
	rotated.rotations = slices.Clone(times)
	return &rotated, nil
}

// keyAt returns the key that was current at t.
func (s *Signer) keyAt(t time.Time) *key {
	for i, rotation := range s.rotations {
		if !t.Before(rotation) {
			return s.newestFirst[i]
		}
	}
	return s.newestFirst[len(s.rotations)]
}
