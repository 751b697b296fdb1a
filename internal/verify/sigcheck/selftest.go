package sigcheck

import (
	"crypto/ed25519"
	"fmt"
	"slices"
)

// selfTestTiers is how many tiers the self-test builds a table in. The widest differs from the one
// before only in its width, and would take tens of milliseconds to build.
const selfTestTiers = 2

// NewTested is like New, but first checks this package's arithmetic against crypto/ed25519 on this
// machine, which takes a few milliseconds. If they disagree it returns an error, and a nil Checker,
// which leaves every claim to crypto/ed25519.
func NewTested(memoryBudget int) (*Checker, error) {
	if err := selfTest(); err != nil {
		return nil, err
	}
	return New(memoryBudget), nil
}

func selfTest() error {
	claims := selfTestClaims()
	want := make([]bool, len(claims))
	(*Checker)(nil).Verify(claims, want)
	checker := New(0)
	for tables := range selfTestTiers + 1 {
		if tables > 0 {
			checker.tables.install(claims[0].Key, tables-1)
		}
		got := make([]bool, len(claims))
		checker.Verify(claims, got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("the self-test of fast signature checks failed: with tier %d of tables they gave %v, and crypto/ed25519 gave %v", tables, got, want)
		}
	}
	return nil
}

// selfTestClaims returns valid claims under one key, each followed by a copy with one bit changed:
// in R, in S, in the top bit of each, or in the message.
func selfTestClaims() (claims []Claim) {
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	key := (*[32]byte)(private.Public().(ed25519.PublicKey))
	for _, bit := range []int{0, 255, 256, 511, 512} {
		message := fmt.Append(nil, "self-test ", bit)
		signed := append(ed25519.Sign(private, message), message...)
		changed := slices.Clone(signed)
		changed[bit/8] ^= 1 << (bit % 8)
		for _, pair := range [][]byte{signed, changed} {
			claims = append(claims, Claim{Key: key, Message: pair[ed25519.SignatureSize:], Signature: (*[64]byte)(pair)})
		}
	}
	return claims
}
