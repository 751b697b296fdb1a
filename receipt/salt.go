package receipt

import (
	"crypto/rand"
	"encoding/hex"
)

// Salt hides a prompt or a tool result from someone who holds its receipt and could
// otherwise confirm a guess at the bytes. Keep it as secret as those bytes. It is
// never part of a bundle, and is sent separately to whoever needs it.
type Salt [32]byte

// NewSalt returns a random salt. Use each one for a single receipt.
func NewSalt() Salt {
	var salt Salt
	_, _ = rand.Read(salt[:]) // crypto/rand never returns an error
	return salt
}

// Hash returns the output_hash of a salted receipt, given the plain SHA-256 of
// its content. It is the SHA-256 of the salt followed by that digest.
func (s Salt) Hash(digest Hash) Hash { return Sum(append(s[:], digest[:]...)) }

// String returns lower-case hex.
func (s Salt) String() string { return hex.EncodeToString(s[:]) }

// MarshalText writes lower-case hex.
func (s Salt) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText reads hex in either case.
func (s *Salt) UnmarshalText(text []byte) error { return decodeHex(s[:], text) }

// MayBeSalted reports whether the payload is an input or a tool result. Any other
// output is released to consumers, who must be able to check it without a salt.
func (p *Payload) MayBeSalted() bool {
	return p.Event != nil && (p.Event.Type == EventInput || p.Event.Type == EventToolResult)
}

// SignsOutput reports whether the payload signs the content that has this plain
// SHA-256. A salted payload needs its salt, and any other ignores the salt.
func (p *Payload) SignsOutput(digest Hash, salt *Salt) bool {
	if !p.OutputSalted {
		return digest == p.OutputHash
	}
	return salt != nil && salt.Hash(digest) == p.OutputHash
}
