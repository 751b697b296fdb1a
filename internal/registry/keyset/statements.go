package keyset

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Each signed message starts with a domain of its own. Whatever else a deployer's key signs is a
// JSON object, so no signature can be moved from one purpose to another.
const (
	endorsementDomain = "verifierd.key-endorsement.v1"
	revocationDomain  = "verifierd.key-revocation.v1"
)

// MaxReasonBytes bounds the reason in a revocation statement.
const MaxReasonBytes = 2048

// endorsementMessage returns what both keys sign. Only the last line is free text, so no two
// endorsements have the same message.
func endorsementMessage(e *api.Endorsement) []byte {
	overlap := "none"
	if e.OverlapSeconds != nil {
		overlap = strconv.FormatUint(uint64(*e.OverlapSeconds), 10)
	}
	return fmt.Appendf(nil, "%s\n%s\n%s\n%d\n%s\n%s", endorsementDomain, e.Key, e.Endorser, e.ExpiresAt.Unix(), overlap, e.Deployer)
}

func revocationMessage(s *api.RevocationStatement) []byte {
	return fmt.Appendf(nil, "%s\n%s\n%s", revocationDomain, s.Key, s.Reason)
}

// Endorse completes an endorsement with the two public keys and their signatures. The caller sets
// the deployer, the expiry and the overlap.
func Endorse(e api.Endorsement, key, endorser crypto.Signer) (*api.Endorsement, error) {
	e.Key = PublicKeyOf(key)
	e.Endorser = PublicKeyOf(endorser)
	e.ExpiresAt = e.ExpiresAt.UTC().Truncate(time.Second)
	var err error
	e.KeySignature, err = sign(key, endorsementMessage(&e))
	if err != nil {
		return nil, err
	}
	e.EndorserSignature, err = sign(endorser, endorsementMessage(&e))
	if err != nil {
		return nil, err
	}
	return &e, CheckEndorsement(&e)
}

// CheckEndorsement fails unless two different keys have signed the endorsement. It does not look
// at the time, or at whether anyone trusts the endorser.
func CheckEndorsement(e *api.Endorsement) error {
	if err := receipt.CheckName(e.Deployer); err != nil {
		return fmt.Errorf("the endorsement's deployer %w", err)
	}
	message := endorsementMessage(e)
	switch {
	case e.Key == e.Endorser:
		return errors.New("a key cannot endorse itself")
	case e.ExpiresAt.Nanosecond() != 0:
		return errors.New("the endorsement's expires_at must be a whole second")
	case !ed25519.Verify(e.Key[:], message, e.KeySignature[:]):
		return errors.New("the endorsement is not signed by the new key")
	case !ed25519.Verify(e.Endorser[:], message, e.EndorserSignature[:]):
		return errors.New("the endorsement is not signed by its endorser")
	}
	return nil
}

// Revoke returns a statement with which anyone can revoke the key.
func Revoke(key crypto.Signer, reason string) (*api.RevocationStatement, error) {
	statement := &api.RevocationStatement{Key: PublicKeyOf(key), Reason: reason}
	var err error
	statement.Signature, err = sign(key, revocationMessage(statement))
	if err != nil {
		return nil, err
	}
	return statement, CheckRevocation(statement)
}

// CheckRevocation fails unless the statement has a reason, and is signed by the key that it names.
func CheckRevocation(s *api.RevocationStatement) error {
	switch {
	case strings.TrimSpace(s.Reason) == "" || len(s.Reason) > MaxReasonBytes || !utf8.ValidString(s.Reason):
		return fmt.Errorf("the reason must say why the key is revoked, in at most %d bytes of UTF-8", MaxReasonBytes)
	case !ed25519.Verify(s.Key[:], revocationMessage(s), s.Signature[:]):
		return errors.New("the revocation statement is not signed by the key that it names")
	}
	return nil
}

// PublicKeyOf returns the public half of a key, which must be an Ed25519 key.
func PublicKeyOf(key crypto.Signer) api.PublicKey {
	return api.PublicKey(key.Public().(ed25519.PublicKey))
}

// IDOf returns a public key's id.
func IDOf(key api.PublicKey) receipt.KeyID { return receipt.KeyIDOf(key[:]) }

func sign(key crypto.Signer, message []byte) (signature receipt.Signature, err error) {
	signed, err := key.Sign(rand.Reader, message, crypto.Hash(0))
	if err != nil {
		return signature, fmt.Errorf("sign with key %s: %w", IDOf(PublicKeyOf(key)), err)
	}
	copy(signature[:], signed) // The caller checks the signature, and so its length.
	return signature, nil
}
