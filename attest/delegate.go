package attest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// Task describes the work that a parent delegates.
type Task struct {
	// Parent is the chain to delegate from. The signer must hold the key that signed
	// its leaf.
	Parent *Chain
	// Deployer and System name the child. The deployer may be the parent's own.
	Deployer, System string

	// Output is the task's bytes, which the child's input signs as a salted hash. For a
	// large task, set OutputHash to their plain SHA-256 instead.
	Output     []byte
	OutputHash *receipt.Hash

	// Lifetime must cover the whole task, since the answer is valid only while the
	// child's input is. The default is DefaultLifetime. It is cut short to end no later
	// than any receipt of Parent.
	Lifetime time.Duration
	// Context goes into the child's input. The request and trace ids default to the
	// parent's. The tenant and the actor have no default, and the child must repeat them.
	Context receipt.Context

	// Terms go into the child's input, where both sides sign them, and bind all that
	// follows it. Hops count from the child. If AllowedDeployers is set, the parent's
	// deployer is added to it.
	Terms *receipt.Terms

	// Approve, if set, can refuse the child's input.
	Approve ApproveFunc
}

// Delegate writes the child's input for a task, and co-signs it in advance. Send the
// delegation with the task's bytes, and keep a copy to join the [Answer] with.
//
// It returns an error if the task is malformed, or if its parent has expired, allows no
// children, or was not signed by one of this signer's keys. It returns
// [ErrTermsViolated] if the terms in the parent's chain do not allow this child. An error
// from the key matches [ErrKeyFailed].
func (s *Signer) Delegate(_ context.Context, task Task) (*Delegation, error) {
	if task.Parent.Leaf() == nil {
		return nil, errors.New("a delegation needs a parent")
	}
	k, err := s.keyOf(task.Parent)
	if err != nil {
		return nil, err
	}
	d := &Delegation{parent: task.Parent, publicKey: PublicKey(k.public), salt: receipt.NewSalt()}
	_, _ = rand.Read(d.seed[:]) // crypto/rand never returns an error.
	input, err := task.input(d.salt)
	if err != nil {
		return nil, err
	}
	d.draft, err = input.draft(task.Parent, d.seed)
	if err != nil {
		return nil, err
	}
	if _, err := d.unsealedChain(); err != nil {
		return nil, err
	}
	if err := task.Approve.check(&d.draft.Payload); err != nil {
		return nil, err
	}
	d.signature, err = k.sign(d.manifestOf(d.draft))
	if err != nil {
		return nil, err
	}
	return d, nil
}

// input returns what the parent chooses about the child's input, with the defaults
// filled in.
func (t *Task) input(salt receipt.Salt) (delegatedInput, error) {
	digest, err := digestOf(t.Output, t.OutputHash)
	if err != nil {
		return delegatedInput{}, err
	}
	if t.Lifetime < 0 {
		return delegatedInput{}, errors.New("a delegation's lifetime must be positive")
	}
	now := receiptTime(time.Now())
	if err := t.Parent.checkUnexpired(now); err != nil {
		return delegatedInput{}, err
	}
	input := delegatedInput{
		deployer:   t.Deployer,
		system:     t.System,
		createdAt:  now,
		expiresAt:  now.Add(min(cmp.Or(t.Lifetime, DefaultLifetime), t.Parent.expires.Sub(now))),
		outputHash: salt.Hash(digest),
		context:    t.Context,
		terms:      t.termsForChild(),
	}
	input.context.RequestID = cmp.Or(t.Context.RequestID, t.Parent.leaf.Context.RequestID)
	input.context.TraceID = cmp.Or(t.Context.TraceID, t.Parent.leaf.Context.TraceID)
	return input, nil
}

// termsForChild returns the task's terms with the parent among the allowed deployers.
// The child's input sets them, so they would otherwise shut the parent out.
func (t *Task) termsForChild() *receipt.Terms {
	parent := t.Parent.leaf.Deployer
	if t.Terms == nil || t.Terms.AllowedDeployers == nil || slices.Contains(t.Terms.AllowedDeployers, parent) {
		return t.Terms
	}
	terms := *t.Terms
	terms.AllowedDeployers = append(slices.Clip(terms.AllowedDeployers), parent)
	return &terms
}

// unsealedChain returns the extension of the parent that is to have the child's input
// as its leaf. It returns an error if no verifier could accept the input there.
func (d *Delegation) unsealedChain() (*Chain, error) {
	chain, err := d.parent.join(nil)
	if err != nil {
		return nil, err
	}
	if err := chain.checkNextLeaf(d.draft); err != nil {
		return nil, err
	}
	return chain, nil
}

// ErrWrongAnswer reports a chain that is not the answer to the delegation named for it.
var ErrWrongAnswer = errors.New("the chain does not answer the delegation")

// Answer is a child's chain, together with the delegation that it claims to answer.
// Signing a [Statement] with it fails with [ErrWrongAnswer] unless the chain's leaf is
// the output that closes the delegated turn, or the final segment of that output.
//
// That check reads no signatures, so have a verifier accept the chain first.
type Answer struct {
	// Delegation must be the parent's own copy, and not one that the child sent back.
	Delegation *Delegation
	Chain      *Chain
}

// joinAnswers checks the statement's answers, and adds their chains to its Joins.
func (st *Statement) joinAnswers(deployer string) error {
	st.Joins = slices.Clip(st.Joins) // Appending must not write to the caller's array.
	for _, answer := range st.Answers {
		if err := answer.check(deployer); err != nil {
			return fmt.Errorf("%w: %w", ErrWrongAnswer, err)
		}
		st.Joins = append(st.Joins, answer.Chain)
	}
	return nil
}

func (a Answer) check(deployer string) error {
	d, leaf := a.Delegation, a.Chain.Leaf()
	switch {
	case d.isEmpty():
		return errNoDelegation
	case d.parent.leaf.Deployer != deployer:
		return fmt.Errorf("the delegation was made by %q, not by %q", d.parent.leaf.Deployer, deployer)
	case leaf == nil:
		return errors.New("it is empty")
	}
	// The child's co-signature is part of the input's id, so compare manifests instead.
	input := a.Chain.prefix(d.parent.Len() + 1).leaf
	if !bytes.Equal(d.manifestOf(&input.Draft), d.manifestOf(d.draft)) {
		return errors.New("it does not hold the delegated input")
	}
	if leaf.Event == nil || leaf.Event.Type != receipt.EventOutput {
		return errors.New("its leaf is not an output event, so it closes no turn")
	}
	turn := a.Chain.parent.turns.ofInstance(leaf.Deployer, leaf.InstanceID)
	switch {
	case turn == nil || turn.input.ID != input.ID:
		return errors.New("its leaf is not the output of the delegated turn")
	case leaf.SystemID != input.SystemID:
		return fmt.Errorf("its leaf is from the system %q, but the task was for %q", leaf.SystemID, input.SystemID)
	case leaf.IsPiece() && (leaf.Segment == nil || !leaf.Segment.Final):
		return errors.New("its leaf is a piece of a stream, and not the final segment")
	}
	return nil
}
