// Package pubkey reads an Ed25519 public key in the forms that people hold one.
// Its errors never quote the input, which may be a private key sent by mistake.
package pubkey

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
)

var (
	errPrivate    = errors.New("is a private key: keep it secret, and pin the public key instead")
	errAlgorithm  = errors.New("is not an Ed25519 key")
	errSeveral    = errors.New("holds more than one key: pin them one at a time")
	errUnreadable = errors.New("is not an Ed25519 public key as PEM, an OpenSSH line, a JWK, or 32 bytes in hex or base64")
)

// ParseJSON reads a JSON string that holds any form, or a JWK object.
func ParseJSON(value jsontext.Value) (api.PublicKey, error) {
	text := string(value)
	if value.Kind() != '{' && json.Unmarshal(value, &text) != nil {
		return api.PublicKey{}, errUnreadable
	}
	return Parse(text)
}

// Parse reads PEM, an OpenSSH line, a JWK, hex or base64, and refuses a key
// that is private, weak or of another algorithm. One bare private seed in 16
// looks like a public key, and only CheckID catches those. An error completes a
// sentence that starts with the key's name.
func Parse(text string) (api.PublicKey, error) {
	parsed, err := parse(strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF")))
	if err != nil {
		return api.PublicKey{}, err
	}
	key, ok := parsed.(ed25519.PublicKey)
	if !ok || len(key) != ed25519.PublicKeySize {
		return api.PublicKey{}, errAlgorithm
	}
	if err := sigcheck.CheckPinnable([32]byte(key)); err != nil {
		return api.PublicKey{}, fmt.Errorf("cannot be pinned: %w", err)
	}
	if err := checkNotSeed(api.PublicKey(key)); err != nil {
		return api.PublicKey{}, err
	}
	return api.PublicKey(key), nil
}

func parse(text string) (any, error) {
	switch {
	case strings.Contains(text, "PRIVATE KEY-----"), strings.HasPrefix(text, "PuTTY-User-Key-File"):
		return nil, errPrivate
	case strings.HasPrefix(text, "{"):
		return parseJWK([]byte(text))
	case strings.Count(text, "-----BEGIN") > 1:
		return nil, errSeveral
	}
	if block, _ := pem.Decode([]byte(text)); block != nil {
		return parseDER(block.Bytes)
	}
	if key, _, _, rest, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil {
		if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
			return nil, errSeveral
		}
		if key.Type() != ssh.KeyAlgoED25519 {
			return nil, errAlgorithm
		}
		return key.(ssh.CryptoPublicKey).CryptoPublicKey(), nil
	}
	raw, err := hex.DecodeString(text)
	if err != nil {
		raw, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text))
	}
	switch {
	case err != nil:
		return nil, errUnreadable
	case len(raw) == ed25519.PublicKeySize:
		return ed25519.PublicKey(raw), nil
	case len(raw) == ed25519.PrivateKeySize:
		return nil, errPrivate
	}
	return parseDER(raw)
}

func parseDER(der []byte) (any, error) {
	if key, err := x509.ParsePKIXPublicKey(der); err == nil {
		return key, nil
	}
	if _, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return nil, errPrivate
	}
	return nil, errUnreadable
}

func parseJWK(text []byte) (any, error) {
	var members struct {
		D jsontext.Value `json:"d"`
		X string         `json:"x"`
	}
	var jwk jose.JSONWebKey
	switch err := json.Unmarshal(text, &members); {
	case members.D != nil:
		return nil, errPrivate
	case err != nil || jwk.UnmarshalJSON(text) != nil:
		return nil, errUnreadable
	}
	// The library pads or cuts a value of the wrong length.
	if _, ok := jwk.Key.(ed25519.PublicKey); ok && base64.RawURLEncoding.DecodedLen(len(members.X)) != ed25519.PublicKeySize {
		return nil, errUnreadable
	}
	return jwk.Key, nil
}
