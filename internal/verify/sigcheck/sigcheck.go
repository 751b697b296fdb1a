// Package sigcheck verifies Ed25519 signatures under keys that recur. It
// accepts exactly what crypto/ed25519.Verify accepts, in less time.
//
// # The equation
//
// A signature (R, S) on a message M is valid under the key A when S is below
// the group order L and R is, byte for byte, the canonical encoding of
//
//	[S]B + [k](-A)    where k = SHA-512(R || A || M) mod L
//
// That is the standard library's test, and it is made here for each signature
// by itself. R is never decoded, nothing is multiplied by the cofactor, and
// no random combination is taken: each of those would accept a different set
// of signatures. Only the way to the sum differs.
//
// # The method
//
// A general verifier spends most of its time doubling points, because it has
// precomputed nothing for A. Here a scalar is cut into signed digits, and a table
// holds the multiple of the point for every digit at every position, so a product
// is a sum of one entry for each digit (table.go). The digits add up to the scalar
// as an integer, not merely modulo L, and the formulas hold for every pair of
// points (point.go), so a key with a small-order component needs no special case.
// Encoding a sum takes a field inversion, which the claims of one call share.
//
// Tables cost time and memory, so they are cached in tiers. A key gets a larger
// table as its count of valid signatures grows, and is evicted in favour of busier
// keys (tiers.go). A key's table affects only the time taken, never the answer.
//
// All inputs are public, and nothing here runs in constant time.
package sigcheck

import (
	"crypto/ed25519"
	"crypto/sha512"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
)

// groupSize is how many claims share an inversion. It bounds the stack used.
const groupSize = 16

// Claim says that Signature is Key's signature over Message.
type Claim struct {
	Key       *[32]byte
	Message   []byte
	Signature *[64]byte
}

// Checker verifies claims. It is safe for concurrent use. A nil *Checker
// works too, and leaves every claim to crypto/ed25519.
type Checker struct {
	tables tableCache
}

// New returns a Checker that may use memoryBudget bytes for tables. It builds no
// table until a key has had enough valid signatures. Counting those takes another
// 512 KiB, however many keys there are.
func New(memoryBudget int) *Checker {
	c := new(Checker)
	c.tables.divide(memoryBudget)
	return c
}

// Verify sets valid[i] to whether crypto/ed25519.Verify accepts claims[i], so valid
// must be at least as long as claims. A call in which a key qualifies for a table
// builds that table before it returns. Other calls do not wait for it.
func (c *Checker) Verify(claims []Claim, valid []bool) {
	if c == nil {
		for i, claim := range claims {
			valid[i] = ed25519.Verify(claim.Key[:], claim.Message, claim.Signature[:])
		}
		return
	}
	for len(claims) > 0 {
		n := min(len(claims), groupSize)
		c.verifyGroup(claims[:n], valid[:n])
		claims = claims[n:]
		valid = valid[n:]
	}
}

func (c *Checker) verifyGroup(claims []Claim, valid []bool) {
	var (
		sums    [groupSize]point
		cached  [groupSize]*keyTable
		scratch [groupSize]field.Element
	)
	for i, claim := range claims {
		cached[i] = c.tables.find(claim.Key)
		sums[i].setIdentity() // A malformed claim must not put a zero into the shared inversion.
		valid[i] = c.expectedR(&sums[i], claim, cached[i])
	}
	makeAffine(sums[:len(claims)], scratch[:])
	for i, claim := range claims {
		valid[i] = valid[i] && sums[i].encodeAffine() == [32]byte(claim.Signature[:32])
		if valid[i] {
			c.tables.credit(claim.Key, cached[i])
		}
	}
}

// expectedR adds [S]B + [k](-A) to sum, which starts as the identity. It
// reports false if S is out of range or A is no point.
func (c *Checker) expectedR(sum *point, claim Claim, cached *keyTable) bool {
	var s, k edwards25519.Scalar
	if _, err := s.SetCanonicalBytes(claim.Signature[32:]); err != nil {
		return false
	}
	var digest [sha512.Size]byte
	hash := sha512.New()
	hash.Write(claim.Signature[:32])
	hash.Write(claim.Key[:])
	hash.Write(claim.Message)
	if _, err := k.SetUniformBytes(hash.Sum(digest[:0])); err != nil {
		return false
	}

	if cached != nil {
		sum.setProducts(&cached.table, (*[32]byte)(k.Bytes()), c.tables.base.Load(), (*[32]byte)(claim.Signature[32:]))
		return true
	}
	var a edwards25519.Point
	if _, err := a.SetBytes(claim.Key[:]); err != nil {
		return false
	}
	sum.set(new(edwards25519.Point).VarTimeDoubleScalarBaseMult(&k, a.Negate(&a), &s))
	return true
}
