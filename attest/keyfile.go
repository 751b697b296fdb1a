package attest

import (
	"crypto"
	"crypto/ed25519"
	"errors"
	"fmt"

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

// ParsePrivateKey reads an unencrypted Ed25519 key in PKCS#8 PEM or OpenSSH form.
func ParsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	parsed, err := ssh.ParseRawPrivateKey(text)
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); encrypted {
		return nil, errors.New("the key has a passphrase: give a copy without one")
	}
	if err != nil {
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
