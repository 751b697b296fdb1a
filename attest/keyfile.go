package attest

import (
	"crypto"
	"crypto/ed25519"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/internal/textfile"
)

// LoadSigner is [NewSigner] for keys in files, as [ParsePrivateKey] reads them.
func LoadSigner(deployer, keyFile string, olderKeyFiles ...string) (*Signer, error) {
	var keys []crypto.Signer
	for _, path := range append([]string{keyFile}, olderKeyFiles...) {
		text, err := textfile.Read(path)
		if err != nil {
			return nil, err
		}
		key, err := ParsePrivateKey(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		keys = append(keys, key)
	}
	return NewSigner(deployer, keys[0], keys[1:]...)
}

// ParsePrivateKey reads an unencrypted Ed25519 key in PKCS#8 PEM or OpenSSH form.
func ParsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	parsed, err := ssh.ParseRawPrivateKey(text)
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); encrypted {
		return nil, errors.New("the key has a passphrase: give a copy without one")
	} else if err != nil {
		return nil, fmt.Errorf("not an unencrypted private key in PKCS#8 PEM or OpenSSH form (%w)", err)
	}
	switch key := parsed.(type) {
	case ed25519.PrivateKey:
		return key, nil
	case *ed25519.PrivateKey:
		return *key, nil
	}
	return nil, fmt.Errorf("the key must be Ed25519, not %T", parsed)
}
