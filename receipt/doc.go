// Package receipt is the wire format: it parses receipts and bundles, and
// derives canonical bytes, receipt ids, edge manifests and Merkle roots.
//
// It checks form alone. That a receipt parses says nothing about who signed
// it; ask a verifier.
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
