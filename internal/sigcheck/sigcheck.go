// Package sigcheck verifies Ed25519 signatures under keys known in advance.
package sigcheck

import (
	"crypto/ed25519"
)

// Claim says that Signature is Key's signature over Message.
type Claim struct {
	Key       *[32]byte
	Message   []byte
	Signature *[64]byte
}

// Checker verifies claims. It is safe for concurrent use, and may be nil.
type Checker struct{}

// New returns a Checker that may spend memoryBudget bytes on tables.
func New(memoryBudget int) *Checker { return &Checker{} }

// Verify sets valid[i] to whether crypto/ed25519.Verify accepts claims[i].
func (c *Checker) Verify(claims []Claim, valid []bool) {
	for i, claim := range claims {
		valid[i] = ed25519.Verify(claim.Key[:], claim.Message, claim.Signature[:])
	}
}
