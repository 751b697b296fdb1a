// Package issuertest makes valid and invalid receipts for tests, reproducibly from a
// seed. It derives canonical bytes, ids and proofs without the receipt package, so
// tests that use it also check that package against an independent implementation.
package issuertest

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// Designs lists every design.
var Designs = []receipt.Design{receipt.LinkedList, receipt.Merkle, receipt.SignedDAG}

// Issuer holds the keys of any number of deployers. It is not safe for concurrent use.
type Issuer struct {
	// Now is when receipts are created. They are valid for an hour.
	Now time.Time
	// Facts lists every key that the issuer has made, as if it were pinned.
	verify.Facts

	random *rand.ChaCha8
}

// New returns an issuer that makes the same bytes from the same seed and time.
func New(seed uint64, now time.Time) *Issuer {
	return &Issuer{Now: now, random: rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed)))}
}

func (i *Issuer) bytes(count int) []byte {
	buf := make([]byte, count)
	_, _ = i.random.Read(buf) // never fails
	return buf
}

// Key is a key pair. Changing its public part changes the issuer's Facts.
type Key struct {
	*api.Key
	private ed25519.PrivateKey
}

// NewKey makes a key for a deployer.
func (i *Issuer) NewKey(deployer string) *Key {
	private := ed25519.NewKeyFromSeed(i.bytes(ed25519.SeedSize))
	public := private.Public().(ed25519.PublicKey)
	sum := sha256.Sum256(public)
	key := &api.Key{KeyID: receipt.KeyID(sum[:]), Deployer: deployer, PublicKey: api.PublicKey(public), Status: api.StatusActive}
	i.Keys = append(i.Keys, key)
	return &Key{key, private}
}

// Sign returns a signature in hex.
func (k *Key) Sign(message []byte) string {
	return hex.EncodeToString(ed25519.Sign(k.private, message))
}

// Receipt is a signed payload, and how it was made.
type Receipt struct {
	Payload   Object `json:"payload"`
	Signature string `json:"signature_hex"`
	KeyID     string `json:"key_id"`

	ID     string   `json:"-"`
	Output string   `json:"-"`
	Key    *Key     `json:"-"`
	Parent *Receipt `json:"-"`

	coSigners []*Key
}

// Sign issues a receipt under parent, which is nil for a root. The edits are applied
// before signing. Without any, the receipt is valid.
func (i *Issuer) Sign(key *Key, parent *Receipt, design receipt.Design, edits ...Edit) *Receipt {
	instance := "run-" + hex.EncodeToString(i.bytes(6))
	r := &Receipt{KeyID: key.KeyID.String(), Output: "the answer of " + instance, Key: key, Parent: parent}
	proof := Object{"design": string(design), "prev_hash": nil, "merkle_root": nil, "co_signers": []string{}, "signatures": []string{}}
	r.Payload = Object{
		"schema_version": "v2-jcs", "deployer": key.Deployer, "system_id": "agent", "instance_id": instance,
		"created_at": i.Time(0), "expires_at": i.Time(time.Hour), "parent_id": nil, "ancestry_depth": 0, "chain_proof": proof,
		"output_hash": Sum(r.Output), "nonce": hex.EncodeToString(i.bytes(16)), "binding_scope": "per_turn",
		"lifecycle":    Object{"event": "new", "branch_index": 0, "reload_count": 0, "constituents": []string{}, "base_system_id": nil},
		"max_children": nil, "certifications": []string{}, "incident_count": 0, "prev_turn_hash": nil,
	}
	ancestors := parent.Chain()
	if design == receipt.Merkle {
		proof["merkle_root"] = merkleRoot(ancestors)
	}
	if parent != nil {
		r.Payload["parent_id"] = parent.Payload["instance_id"]
		r.Payload["ancestry_depth"] = len(ancestors)
		proof["prev_hash"] = parent.ID
		if design == receipt.SignedDAG {
			CoSignedBy(slices.CompactFunc([]*Key{parent.Key, key}, func(a, b *Key) bool { return a.Deployer == b.Deployer })...)(r)
		}
	}
	for _, edit := range edits {
		edit(r)
	}
	r.coSign()
	return r.sealed()
}

// Time returns the text of a time after Now.
func (i *Issuer) Time(after time.Duration) string {
	return i.Now.Add(after).UTC().Format(time.RFC3339Nano)
}

func (r *Receipt) coSign() {
	if len(r.coSigners) == 0 {
		return
	}
	manifest := Canonical(Object{
		"child_payload_without_edge_signatures": r.Payload,
		"domain":                                "com.cscloud2026.signed-dag.edge.v1",
		"parent_payload_sha256":                 r.Parent.ID,
	}, r.Payload["schema_version"])
	var signatures []string
	for _, key := range r.coSigners {
		signatures = append(signatures, key.Sign(manifest))
	}
	Set("chain_proof.signatures", signatures)(r)
}

func (r *Receipt) sealed() *Receipt {
	canonical := Canonical(r.Payload, r.Payload["schema_version"])
	r.ID = Sum(string(canonical))
	r.Signature = r.Key.Sign(canonical)
	return r
}

// Tampered returns a copy that was edited after it was signed.
func (r Receipt) Tampered(edits ...Edit) *Receipt {
	for _, edit := range edits {
		edit(&r)
	}
	return &r
}

// Resigned returns a copy that its own signer edited and signed again, without asking the co-signers.
func (r *Receipt) Resigned(edits ...Edit) *Receipt { return r.Tampered(edits...).sealed() }

// SealedBy returns the same draft under another of its deployer's keys, which also replaces
// that deployer's co-signature.
func (r Receipt) SealedBy(key *Key) *Receipt {
	r.coSigners = slices.Clone(r.coSigners)
	r.coSigners[slices.Index(r.coSigners, r.Key)] = key
	r.Key = key
	r.KeyID = key.KeyID.String()
	Set("chain_proof.signatures", []string{})(&r)
	r.coSign()
	return r.sealed()
}

// Chain returns the receipts from the root down to r.
func (r *Receipt) Chain() (chain []*Receipt) {
	for ; r != nil; r = r.Parent {
		chain = append(chain, r)
	}
	slices.Reverse(chain)
	return chain
}

// Request returns a request to verify the receipt's chain and output.
func (r *Receipt) Request(edits ...Object) Object {
	request := RequestFor(r.Chain()...)
	for _, members := range edits {
		for path, value := range members {
			request = With(request, path, value)
		}
	}
	return request
}

// RequestFor returns a request to verify these receipts as a chain, with the last one's output.
func RequestFor(chain ...*Receipt) Object {
	return Object{"bundle": Object{"chain": chain}, "output": chain[len(chain)-1].Output}
}

func merkleRoot(ancestors []*Receipt) string {
	if len(ancestors) == 0 {
		return ""
	}
	var level []string
	for _, r := range ancestors {
		level = append(level, r.ID)
	}
	for len(level) > 1 {
		var next []string
		for pair := range slices.Chunk(level, 2) {
			if len(pair) == 1 {
				next = append(next, pair[0])
			} else {
				next = append(next, Sum(pair[0]+pair[1]))
			}
		}
		level = next
	}
	return level[0]
}
