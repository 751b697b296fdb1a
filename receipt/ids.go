package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// Hash is a SHA-256 digest: a receipt id, or the digest of an output.
type Hash [32]byte

// KeyID is the first 8 bytes of the SHA-256 of a raw Ed25519 public key.
type KeyID [8]byte

// Nonce makes each receipt under a key unique.
type Nonce [16]byte

// Signature is an Ed25519 signature.
type Signature [64]byte

// Sum returns the SHA-256 of data.
func Sum(data []byte) Hash { return sha256.Sum256(data) }

// KeyIDOf returns the id of a raw Ed25519 public key.
func KeyIDOf(publicKey []byte) KeyID {
	sum := Sum(publicKey)
	return KeyID(sum[:])
}

// String returns lower-case hex.
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// String returns lower-case hex.
func (k KeyID) String() string { return hex.EncodeToString(k[:]) }

// String returns lower-case hex.
func (n Nonce) String() string { return hex.EncodeToString(n[:]) }

// String returns lower-case hex.
func (s Signature) String() string { return hex.EncodeToString(s[:]) }

// MarshalText writes lower-case hex.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// MarshalText writes lower-case hex.
func (k KeyID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, k[:]), nil }

// MarshalText writes lower-case hex.
func (n Nonce) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, n[:]), nil }

// MarshalText writes lower-case hex.
func (s Signature) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// AppendText appends lower-case hex.
func (k KeyID) AppendText(dst []byte) ([]byte, error) { return hex.AppendEncode(dst, k[:]), nil }

// AppendText appends lower-case hex.
func (h Hash) AppendText(dst []byte) ([]byte, error) { return hex.AppendEncode(dst, h[:]), nil }

// UnmarshalText reads hex in either case.
func (h *Hash) UnmarshalText(text []byte) error { return decodeHex(h[:], text) }

// UnmarshalText reads hex in either case.
func (k *KeyID) UnmarshalText(text []byte) error { return decodeHex(k[:], text) }

// UnmarshalText reads hex in either case.
func (n *Nonce) UnmarshalText(text []byte) error { return decodeHex(n[:], text) }

// UnmarshalText reads hex in either case.
func (s *Signature) UnmarshalText(text []byte) error { return decodeHex(s[:], text) }

func decodeHex(dst, text []byte) error {
	if len(text) == 2*len(dst) {
		if _, err := hex.Decode(dst, text); err == nil {
			return nil
		}
	}
	clear(dst)
	return fmt.Errorf("must be %d hex digits", 2*len(dst))
}

// CheckName returns an error unless name is 1 to [MaxNameBytes] bytes of UTF-8 with
// no character below U+0020. The error's text is written to follow the name of the
// field, as in "deployer must be UTF-8".
func CheckName(name string) error {
	if len(name) == 0 || len(name) > MaxNameBytes {
		return fmt.Errorf("must be 1 to %d bytes long, not %d", MaxNameBytes, len(name))
	}
	for i := range len(name) {
		if name[i] < ' ' {
			return fmt.Errorf("must not contain the control character U+%04X", name[i])
		}
	}
	if !utf8.ValidString(name) {
		return errors.New("must be UTF-8")
	}
	return nil
}

// ParseTime reads a time as a payload writes it: RFC 3339 with an offset, and with a
// fraction of a second of any length or none.
func ParseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil || !strictlyRFC3339(text) {
		return time.Time{}, errors.New("must be an RFC 3339 time with an offset, such as 2027-01-02T09:00:00Z")
	}
	return t, nil
}

// strictlyRFC3339 reports whether text, which time.Parse has accepted, is really RFC
// 3339. time.Parse also allows a one-digit hour, a comma before the fraction, and an
// offset of 24 hours or 60 minutes.
func strictlyRFC3339(text string) bool {
	if text[13] != ':' || text[19] == ',' {
		return false
	}
	offset := text[len(text)-5:]
	return offset[4]|0x20 == 'z' || offset[:2] < "24" && offset[3:] < "60"
}
