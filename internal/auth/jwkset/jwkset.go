// Package jwkset reads the JWK sets with which identity providers publish the keys that sign their JWTs.
package jwkset

import (
	"crypto/rsa"
	"errors"
	"fmt"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// MaxKeys bounds the signatures that one JWT without a key id can cost.
	MaxKeys    = 100
	minRSABits = 2048
	maxRSABits = 8192
)

// ErrNoKeys means that a JWK set is well formed, but has no key that can check a signature.
var ErrNoKeys = fmt.Errorf("has no public key for signatures: ECDSA, Ed25519, or RSA of %d to %d bits", minRSABits, maxRSABits)

// Parse returns the keys of a set that can check a signature. As RFC 7517 asks, it skips the
// keys that it cannot use. It fails if that leaves none, or if the set holds a secret.
func Parse(text []byte) ([]jose.JSONWebKey, error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if err := json.Unmarshal(text, &set); err != nil || set.Keys == nil {
		return nil, errors.New(`is not a JWK set, which is a JSON object with a list of "keys"`)
	}
	if len(set.Keys) > MaxKeys {
		return nil, fmt.Errorf("has more than %d keys", MaxKeys)
	}
	var keys []jose.JSONWebKey
	for _, encoded := range set.Keys {
		var members map[string]jsontext.Value
		if json.Unmarshal(encoded, &members) == nil && (members["d"] != nil || members["k"] != nil || members["priv"] != nil) {
			return nil, errors.New("holds a private or symmetric key: it must have only public keys")
		}
		var key jose.JSONWebKey
		if key.UnmarshalJSON(encoded) == nil && checksSignatures(&key) {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, ErrNoKeys
	}
	return keys, nil
}

func checksSignatures(key *jose.JSONWebKey) bool {
	if public, isRSA := key.Key.(*rsa.PublicKey); isRSA && (public.N.BitLen() < minRSABits || public.N.BitLen() > maxRSABits) {
		return false
	}
	return key.IsPublic() && key.Valid() && key.Use != "enc"
}
