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
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
)

var (
	errPrivate    = errors.New("is a private key: keep it secret, and pin the public key instead")
	errAlgorithm  = errors.New("is not an Ed25519 key")
	errSeveral    = errors.New("holds more than one key: pin them one at a time")
	errEmptySet   = errors.New("is a JWK set that holds no key")
	errUnreadable = errors.New("is not an Ed25519 public key as PEM, DER, an OpenSSH line, a JWK, or 32 bytes in hex or base64")
	errUnpadded   = errors.New("is base64 without its padding, or base58, and one could be misread as the other: end base64 with its = sign, or give the key in hex")
	errRFC4716    = errors.New("is in the SSH2 export format: convert it with `ssh-keygen -i -f FILE`")

	// A certificate is not read, because pinning its key would ignore its issuer and its dates.
	errCertificate    = errors.New("is a certificate: pin its public key, which `openssl x509 -in FILE -pubkey -noout` prints")
	errSSHCertificate = errors.New("is an OpenSSH certificate: pin the public key that it certifies")
)

// ParseJSON reads a JSON string that holds any form, or an object that is a JWK or a JWK set.
func ParseJSON(value jsontext.Value) (api.PublicKey, error) {
	text := string(value)
	if value.Kind() != '{' && json.Unmarshal(value, &text) != nil {
		return api.PublicKey{}, errUnreadable
	}
	return Parse(text)
}

// Parse reads PEM, DER, an OpenSSH line, a JWK, a JWK set of one key, hex or
// padded base64. It refuses a key that is private, weak or of another algorithm.
// One bare private seed in 16 looks like a public key, and only CheckID catches
// those. An error completes a sentence that starts with the key's name.
func Parse(text string) (api.PublicKey, error) {
	// DER is tried before any trimming, since its last byte may look like white space.
	parsed, err := parseDER([]byte(text))
	if errors.Is(err, errUnreadable) {
		parsed, err = parseText(strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF")))
	}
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

func parseText(text string) (any, error) {
	switch {
	case strings.Contains(text, "PRIVATE KEY-----"), strings.HasPrefix(text, "PuTTY-User-Key-File"):
		return nil, errPrivate
	case strings.HasPrefix(text, "{"):
		return parseJWKOrSet([]byte(text))
	case strings.Contains(text, "-----BEGIN CERTIFICATE-----"):
		return nil, errCertificate
	case strings.Contains(text, "BEGIN SSH2 PUBLIC KEY"):
		return nil, errRFC4716
	case strings.Count(text, "-----BEGIN") > 1:
		return nil, errSeveral
	}
	if block, _ := pem.Decode(textfile.CleanPEM([]byte(text))); block != nil {
		return parseDER(block.Bytes)
	}
	if key, _, _, rest, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil {
		if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
			return nil, errSeveral
		}
		if _, ok := key.(*ssh.Certificate); ok {
			return nil, errSSHCertificate
		}
		if key.Type() != ssh.KeyAlgoED25519 {
			return nil, errAlgorithm
		}
		return key.(ssh.CryptoPublicKey).CryptoPublicKey(), nil
	}
	return parseHexOrBase64(text)
}

func parseHexOrBase64(text string) (any, error) {
	raw, err := hex.DecodeString(text)
	unpadded := false
	if err != nil {
		text = strings.NewReplacer("-", "+", "_", "/").Replace(text)
		raw, err = base64.StdEncoding.DecodeString(text)
	}
	if err != nil {
		unpadded = true
		raw, err = base64.RawStdEncoding.DecodeString(text)
	}
	switch {
	case err != nil || len(raw) < ed25519.PublicKeySize:
		return nil, errUnreadable
	case len(raw) == ed25519.PrivateKeySize:
		return nil, errPrivate
	}
	var key any = ed25519.PublicKey(raw)
	if len(raw) != ed25519.PublicKeySize {
		key, err = parseDER(raw)
	}
	// A private key is named as one, with or without its padding.
	if unpadded && !errors.Is(err, errPrivate) {
		return nil, errUnpadded
	}
	return key, err
}

func parseDER(der []byte) (any, error) {
	if key, err := x509.ParsePKIXPublicKey(der); err == nil {
		return key, nil
	}
	if _, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return nil, errPrivate
	}
	if _, err := x509.ParseCertificate(der); err == nil {
		return nil, errCertificate
	}
	return nil, errUnreadable
}

func parseJWKOrSet(text []byte) (any, error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
		Type string           `json:"kty"`
	}
	// An object with kty is a key, whatever other members it has.
	if json.Unmarshal(text, &set) != nil || set.Keys == nil || set.Type != "" {
		return parseJWK(text)
	}
	switch len(set.Keys) {
	case 0:
		return nil, errEmptySet
	case 1:
		return parseJWK(set.Keys[0])
	}
	return nil, errSeveral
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
