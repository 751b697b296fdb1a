package receipt_test

import (
	"crypto/ed25519"
	"fmt"
	"log"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

const exampleBundle = `{"chain": [{
  "key_id": "139e3940e64b5491",
  "signature_hex": "42f603d52a5826da58d2caf0b1101e2f9d6fdc5ee5ac2e83f5172eacad2d77537ac3aaa3627cef3b3cc9c80d318bd6169d72895515004b419482f0a4aee42904",
  "payload": {
    "schema_version": "v2-jcs",
    "deployer": "acme", "system_id": "planner", "instance_id": "run-1",
    "created_at": "2027-01-02T09:00:00Z", "expires_at": "2027-01-02T10:00:00Z",
    "parent_id": null, "ancestry_depth": 0,
    "chain_proof": {"design": "linked_list", "prev_hash": null, "merkle_root": null, "co_signers": [], "signatures": []},
    "output_hash": "aab8f06fecd1c041e9a3d5a86114f9e522b546918db8503a045fe4a423b3642a",
    "nonce": "01000000000000000000000000000000",
    "binding_scope": "per_turn",
    "lifecycle": {"event": "new", "branch_index": 0, "reload_count": 0, "constituents": [], "base_system_id": null},
    "max_children": null, "certifications": [], "incident_count": 0, "prev_turn_hash": null
  }
}]}`

func ExampleParseBundle() {
	bundle, err := receipt.ParseBundle([]byte(exampleBundle))
	if err != nil {
		log.Fatal(err)
	}
	// These are only claims until a verifier has accepted the bundle.
	leaf := bundle.Chain.Leaf()
	fmt.Println(leaf.Deployer, leaf.SystemID, leaf.KeyID)
	fmt.Println(leaf.SignsOutput(receipt.Sum([]byte("the plan")), nil))
	fmt.Println(leaf.SignsOutput(receipt.Sum([]byte("another plan")), nil))
	// Output:
	// acme planner 139e3940e64b5491
	// true
	// false
}

func ExampleCanonical() {
	value := []byte(`{"b": 1.50, "a": "é"}`)
	for _, version := range []receipt.Version{receipt.V2JCS, receipt.V2} {
		canonical, err := receipt.Canonical(value, version)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(version, string(canonical))
	}
	// Output:
	// v2-jcs {"a":"é","b":1.5}
	// v2 {"a":"\u00e9","b":1.5}
}

// This example builds a root receipt by hand. The attest package does the same
// with sound defaults, and is what most programs should use.
func ExampleNewDraft() {
	// A real key and a real nonce must be random.
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	createdAt := time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)
	draft, err := receipt.NewDraft(&receipt.Payload{
		SchemaVersion: receipt.V2JCS,
		Deployer:      "acme",
		SystemID:      "planner",
		InstanceID:    "run-1",
		CreatedAt:     createdAt,
		ExpiresAt:     createdAt.Add(time.Hour),
		ChainProof:    receipt.Proof{Design: receipt.LinkedList},
		OutputHash:    receipt.Sum([]byte("the plan")),
		Nonce:         receipt.Nonce{1},
		BindingScope:  receipt.PerTurn,
		Lifecycle:     receipt.Lifecycle{Event: receipt.LifecycleNew},
	})
	if err != nil {
		log.Fatal(err)
	}
	signature := receipt.Signature(ed25519.Sign(key, draft.SignedBytes()))
	signed := draft.Seal(receipt.KeyIDOf(key.Public().(ed25519.PublicKey)), signature)

	// It is the receipt that the ParseBundle example reads.
	bundle, err := receipt.ParseBundle([]byte(exampleBundle))
	if err != nil {
		log.Fatal(err)
	}
	parsed := bundle.Chain.Leaf()
	fmt.Println(signed.KeyID, signed.ID == parsed.ID, signed.Signature == parsed.Signature)
	// Output: 139e3940e64b5491 true true
}

func ExampleSalt_Hash() {
	digest := receipt.Sum([]byte("a short prompt"))
	salt := receipt.NewSalt()
	payload := receipt.Payload{OutputHash: salt.Hash(digest), OutputSalted: true}

	fmt.Println("with the salt:", payload.SignsOutput(digest, &salt))
	fmt.Println("without it:", payload.SignsOutput(digest, nil))
	// Output:
	// with the salt: true
	// without it: false
}
