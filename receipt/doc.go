// Package receipt reads and writes verifierd's wire format.
//
// A [Receipt] is a [Payload] with an Ed25519 signature. The payload says which
// agent produced which bytes, and names its parent receipt. A [Chain] is a list of
// receipts from the root to the leaf, and the leaf signs the output at hand. A
// [Bundle] is what a producer sends with an output: one chain, and any auxiliary
// chains whose results it used.
//
// To read a bundle:
//
//	bundle, err := receipt.ParseBundle(data)
//	...
//	leaf := bundle.Chain.Leaf()
//	fmt.Println(leaf.Deployer, leaf.SystemID, leaf.ID)
//
// This package checks only that a receipt is well formed. It does not check
// signatures, so a parsed receipt is just a claim. Use the client package to have
// a verifier check it.
//
// Use the attest package to sign receipts. It is built on the parts here:
// [NewDraft] gives the canonical bytes to sign and the receipt id, [Ancestry] gives
// the link to the parent, and [Draft.Seal] adds the signature.
package receipt

// Limits of the format.
const (
	// MaxPayloadBytes is the largest size of a payload in canonical form. It is small
	// because payloads are stored permanently.
	MaxPayloadBytes = 64 << 10
	// MaxNesting is the deepest that a payload's JSON may be nested, counting the
	// payload itself.
	MaxNesting = 32
	// MaxReceipts is the most receipts in a bundle, auxiliary chains included. It
	// therefore also limits a chain's depth.
	MaxReceipts = 4096
	// MaxNameBytes is the longest that any name or id in a payload may be.
	MaxNameBytes = 256
	// MaxEndpointBytes is the longest that a tool's endpoint may be. An endpoint is a
	// URL, so it may be longer than a name.
	MaxEndpointBytes = 2048
	// MaxCoSigners is the most co-signers on one edge. It limits how many signatures one
	// receipt can make a verifier check.
	MaxCoSigners = 8
)
