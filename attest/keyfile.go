package attest

import (
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/internal/textfile"
)

// LoadSigner is like [NewSigner], but reads the keys from files in a format that
// [ParsePrivateKey] accepts. An error quotes a path only if that file could be read,
// because a caller may have passed the key itself by mistake.
func LoadSigner(deployer, keyFile string, olderKeyFiles ...string) (*Signer, error) {
	var keys []crypto.Signer
	for i, path := range append([]string{keyFile}, olderKeyFiles...) {
		argument := "keyFile"
		if i > 0 {
			argument = fmt.Sprintf("olderKeyFiles[%d]", i-1)
		}
		key, err := textfile.ParseSetting("LoadSigner's "+argument, path, ParsePrivateKey)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return NewSigner(deployer, keys[0], keys[1:]...)
}

// ErrPassphraseNeeded reports a key that only [ParsePrivateKeyWithPassphrase] can read.
var ErrPassphraseNeeded = errors.New("the key has a passphrase")

// These errors replace the parsers' own, which can quote parts of a key.
var (
	errNotAKey     = errors.New("not an Ed25519 private key in PKCS#8 (PEM or DER), OpenSSH or JWK form")
	errCertificate = errors.New("this is a certificate: give the private key instead")
	errPublicKey   = errors.New("this is a public key: give the private key instead")
	errSeveralKeys = errors.New("there are several keys here: give just one")
)

// ParsePrivateKey reads one unencrypted Ed25519 key: PKCS#8 as PEM or DER, OpenSSH, a
// JWK, or a JWK set of one key. PEM may be indented, and may have \n for its line ends.
// An error never quotes the input.
func ParsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	return ParsePrivateKeyWithPassphrase(text, nil)
}

// ParsePrivateKeyWithPassphrase is like [ParsePrivateKey], but also reads an OpenSSH key
// that the passphrase protects.
func ParsePrivateKeyWithPassphrase(text, passphrase []byte) (ed25519.PrivateKey, error) {
	parsed, err := parseKey(text, passphrase)
	if err != nil {
		return nil, err
	}
	if pointer, ok := parsed.(*ed25519.PrivateKey); ok {
		parsed = *pointer
	}
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("the key must be Ed25519, not %T", parsed)
	}
	// OpenSSH and JWK also hold the public key, which must belong to the private one.
	if _, err := newKey(key); err != nil {
		return nil, err
	}
	return key, nil
}

func parseKey(data, passphrase []byte) (any, error) {
	if key, err := x509.ParsePKCS8PrivateKey(data); err == nil {
		return key, nil
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	switch {
	case strings.HasPrefix(text, "{"):
		return parseJWK([]byte(text))
	case strings.Contains(text, "-----BEGIN "):
		return parsePEM(text, passphrase)
	case strings.HasPrefix(text, "ssh-"):
		return nil, errPublicKey
	}
	return nil, explainDER(data)
}

// explainDER says what DER holds, given that it holds no private key.
func explainDER(der []byte) error {
	if _, err := x509.ParseCertificate(der); err == nil {
		return errCertificate
	}
	if _, err := x509.ParsePKIXPublicKey(der); err == nil {
		return errPublicKey
	}
	return errNotAKey
}

// parsePEM reads the one private key in text, and ignores any certificates beside it.
func parsePEM(text string, passphrase []byte) (any, error) {
	// Count the BEGIN and END lines, because pem.Decode silently skips a damaged key.
	if strings.Count(text, "PRIVATE KEY-----") > 2 {
		return nil, errSeveralKeys
	}
	noKey := errNotAKey
	for block, rest := pem.Decode(textfile.CleanPEM([]byte(text))); block != nil; block, rest = pem.Decode(rest) {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY":
			return nil, errors.New("the key is PKCS#8 with a passphrase, but only an OpenSSH key may have one: decrypt it with openssl pkey")
		case strings.HasSuffix(block.Type, "PRIVATE KEY"):
			return decryptPEM(pem.EncodeToMemory(block), passphrase)
		}
		noKey = explainDER(block.Bytes)
	}
	return nil, noKey
}

func decryptPEM(block, passphrase []byte) (any, error) {
	key, err := ssh.ParseRawPrivateKey(block)
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); encrypted {
		if len(passphrase) == 0 {
			return nil, ErrPassphraseNeeded
		}
		key, err = ssh.ParseRawPrivateKeyWithPassphrase(block, passphrase)
	}
	switch {
	case errors.Is(err, x509.IncorrectPasswordError):
		return nil, errors.New("the passphrase is wrong")
	case err != nil:
		return nil, errNotAKey
	}
	return key, nil
}

func parseJWK(text []byte) (any, error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	switch err := json.Unmarshal(text, &set); {
	case err != nil:
		return nil, errNotAKey
	case len(set.Keys) > 1:
		return nil, errSeveralKeys
	case len(set.Keys) == 1:
		text = set.Keys[0]
	}
	var jwk jose.JSONWebKey
	switch err := jwk.UnmarshalJSON(text); {
	case err != nil:
		return nil, errNotAKey
	case jwk.IsPublic():
		return nil, errPublicKey
	}
	return jwk.Key, nil
}
