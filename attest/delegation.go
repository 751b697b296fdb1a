package attest

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

// ErrBadDelegation reports a delegation that is malformed, or that the child must not
// seal for the task that it received.
var ErrBadDelegation = errors.New("the delegation is refused")

var errNoDelegation = errors.New("the delegation is missing or empty")

// Delegation is a parent's consent, given in advance, to one input of one child. The
// parent makes it with [Signer.Delegate] and sends it with the task, and the child
// passes it to [Signer.Seal]. docs/delegation.md specifies its JSON form.
//
// It holds the task's salt, so keep it as secret as the task. It is immutable.
type Delegation struct {
	parent *Chain
	// draft is always the result of delegatedInput.draft in this process, never a
	// stranger's text.
	draft     *receipt.Draft
	signature receipt.Signature
	publicKey PublicKey
	salt      receipt.Salt
	seed      seed
}

// Parent returns the chain that the task is delegated from.
func (d *Delegation) Parent() *Chain { return d.parent }

// Draft returns the child's unsigned input, which the caller must not change.
func (d *Delegation) Draft() *receipt.Draft { return d.draft }

// Salt returns the salt of the task.
func (d *Delegation) Salt() receipt.Salt { return d.salt }

func (d *Delegation) isEmpty() bool { return d == nil || d.draft == nil }

// manifestOf returns the edge manifest of a child of the delegation's parent.
func (d *Delegation) manifestOf(child *receipt.Draft) []byte {
	return child.AppendManifest(nil, d.parent.leaf.ID)
}

// delegationJSON has pointers, so that a missing member can be told from a zero one.
type delegationJSON struct {
	Bundle    *Chain             `json:"bundle"`
	Draft     *receipt.Draft     `json:"draft"`
	Signature *receipt.Signature `json:"signature_hex"`
	PublicKey *PublicKey         `json:"public_key_hex"`
	Salt      *receipt.Salt      `json:"output_salt"`
	Seed      *seed              `json:"seed"`
}

// MarshalJSON returns the delegation as a single line.
func (d *Delegation) MarshalJSON() ([]byte, error) {
	if d.isEmpty() {
		return nil, errNoDelegation
	}
	return json.Marshal(delegationJSON{d.parent, d.draft, &d.signature, &d.publicKey, &d.salt, &d.seed})
}

// UnmarshalJSON reads a delegation as [ParseDelegation] does. It overwrites d, so call
// it only on a Delegation that is not yet in use.
func (d *Delegation) UnmarshalJSON(text []byte) error {
	parsed, err := ParseDelegation(text)
	if err != nil {
		return err
	}
	*d = *parsed
	return nil
}

// ParseDelegation reads a delegation from JSON. It returns [ErrBadDelegation] if that
// is malformed, or if its draft makes any claim beyond those of a delegated input. It
// does not check signatures or times, which [Signer.Seal] does.
func ParseDelegation(text []byte) (*Delegation, error) {
	d, err := parseDelegation(text)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadDelegation, err)
	}
	return d, nil
}

func parseDelegation(text []byte) (*Delegation, error) {
	var sent delegationJSON
	if err := strictjson.Unmarshal(text, &sent); err != nil {
		return nil, err
	}
	if name := sent.missingMember(); name != "" {
		return nil, fmt.Errorf("it lacks the member %q", name)
	}
	input := delegatedInput{
		deployer:   sent.Draft.Deployer,
		system:     sent.Draft.SystemID,
		createdAt:  sent.Draft.CreatedAt,
		expiresAt:  sent.Draft.ExpiresAt,
		outputHash: sent.Draft.OutputHash,
		context:    sent.Draft.Context,
		terms:      sent.Draft.Terms,
	}
	rebuilt, err := input.draft(sent.Bundle, *sent.Seed)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(rebuilt.SignedBytes(), sent.Draft.SignedBytes()) {
		return nil, describeDifference(sent.Draft, rebuilt)
	}
	return &Delegation{parent: sent.Bundle, draft: rebuilt, signature: *sent.Signature, publicKey: *sent.PublicKey, salt: *sent.Salt, seed: *sent.Seed}, nil
}

func (j *delegationJSON) missingMember() string {
	switch {
	case j.Bundle == nil:
		return "bundle"
	case j.Draft == nil:
		return "draft"
	case j.Signature == nil:
		return "signature_hex"
	case j.PublicKey == nil:
		return "public_key_hex"
	case j.Salt == nil:
		return "output_salt"
	case j.Seed == nil:
		return "seed"
	}
	return ""
}

// describeDifference returns an error that names the members in which a draft differs
// from the one that was rebuilt from it.
func describeDifference(sent, rebuilt *receipt.Draft) error {
	var got, want map[string]jsontext.Value
	if err := errors.Join(json.Unmarshal(sent.SignedBytes(), &got), json.Unmarshal(rebuilt.SignedBytes(), &want)); err != nil {
		return err
	}
	differing := maps.Clone(got)
	maps.Copy(differing, want)
	maps.DeleteFunc(differing, func(name string, _ jsontext.Value) bool { return bytes.Equal(got[name], want[name]) })
	return fmt.Errorf("its draft differs in %q from the input that its bundle and seed allow", slices.Sorted(maps.Keys(differing)))
}

// delegatedInput holds everything that a parent may choose about its child's input.
// Each field here is a claim that a stranger writes in the child's name, so Seal must
// check or knowingly accept any that is added.
type delegatedInput struct {
	deployer, system     string
	createdAt, expiresAt time.Time
	outputHash           receipt.Hash // salted
	context              receipt.Context
	terms                *receipt.Terms // These only restrict what follows, so Seal accepts any.
}

// draft returns the input as a child of parent. The same arguments always give the
// same bytes.
func (in delegatedInput) draft(parent *Chain, seed seed) (*receipt.Draft, error) {
	payload := &receipt.Payload{
		SchemaVersion: receipt.V2JCS,
		Deployer:      in.deployer,
		SystemID:      in.system,
		CreatedAt:     receiptTime(in.createdAt),
		ExpiresAt:     receiptTime(in.expiresAt),
		ParentID:      &parent.leaf.InstanceID,
		AncestryDepth: parent.Len(),
		ChainProof:    parent.childProof(receipt.SignedDAG, receipt.V2JCS),
		OutputHash:    in.outputHash,
		OutputSalted:  true,
		BindingScope:  receipt.PerTurn,
		Lifecycle:     receipt.Lifecycle{Event: receipt.LifecycleNew},
		Context:       in.context,
		Terms:         in.terms,
		Event:         &receipt.Event{Type: receipt.EventInput},
	}
	payload.ChainProof.CoSigners = slices.Compact([]string{parent.leaf.Deployer, in.deployer})

	setIdentifiers(payload, receipt.Hash{})
	blank, err := receipt.NewDraft(payload)
	if err != nil {
		return nil, fmt.Errorf("the child's input would be malformed: %w", err)
	}
	setIdentifiers(payload, receipt.Sum(slices.Concat([]byte(delegationDomain), seed[:], blank.SignedBytes())))
	return receipt.NewDraft(payload)
}

// delegationDomain keeps the hash that a delegation's identifiers come from apart from
// every other use of SHA-256.
const delegationDomain = "verifierd.delegation.v1"

// setIdentifiers splits a digest into the payload's nonce and instance id. They come
// from a hash because a parent that could choose them could make them collide with
// those of the child's other receipts.
func setIdentifiers(p *receipt.Payload, digest receipt.Hash) {
	p.Nonce = receipt.Nonce(digest[:16])
	p.InstanceID = hex.EncodeToString(digest[16:])
}

// A seed is the random value that makes a delegation's identifiers unique.
type seed [32]byte

// MarshalText writes lower-case hex.
func (s seed) MarshalText() ([]byte, error) { return receipt.Hash(s).MarshalText() }

// UnmarshalText reads hex in either case.
func (s *seed) UnmarshalText(text []byte) error { return (*receipt.Hash)(s).UnmarshalText(text) }
