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
	// MaxPayloadBytes bounds a payload's canonical size, since payloads are stored for good.
	MaxPayloadBytes = 64 << 10
	// MaxNesting bounds a payload's nesting, counting the payload itself.
	MaxNesting = 32
	// MaxReceipts bounds a bundle, auxiliary chains included, and so a chain's depth.
	MaxReceipts = 4096
	// MaxNameBytes bounds every name.
	MaxNameBytes = 256
	// MaxEndpointBytes bounds a tool's endpoint, which is a URL and not a name.
	MaxEndpointBytes = 2048
	// MaxCoSigners bounds the signatures that one edge can make a verifier check.
	MaxCoSigners = 8
)
