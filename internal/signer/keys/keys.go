// Package keys opens a signing key wherever it is kept: in a file, which may have a
// passphrase, in ssh-agent, or in Vault's transit engine. docs/keys.md describes each.
package keys

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// DefaultTimeout is how long to wait for ssh-agent or Vault, unless the settings say
// otherwise.
const DefaultTimeout = 5 * time.Second

// Settings say which key to open. Secrets and addresses come from the environment.
type Settings struct {
	// Key is a file's name, "ssh-agent:PUBLIC_KEY_FILE" or "vault:MOUNT/NAME@VERSION".
	Key string
	// KeySetting is what errors call the setting that Key came from, such as "--key". They
	// do not quote Key, because people sometimes pass the secret itself by mistake.
	KeySetting string
	// PassphraseFile holds the passphrase of an OpenSSH key. If it is empty, the passphrase
	// comes from PassphraseVariable, or else from the terminal.
	PassphraseFile string
	// Timeout bounds each call to ssh-agent or Vault. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Open returns the Ed25519 key that the settings name, and fails if ssh-agent or Vault does
// not hold it now. The key is safe for concurrent use, needs no closing, and outlives ctx.
//
// Pass the key to attest.NewSigner, which checks each remote signature before using it.
func Open(ctx context.Context, settings Settings) (crypto.Signer, error) {
	if settings.Timeout < 0 {
		return nil, errors.New("the key's timeout must be positive")
	}
	timeout := cmp.Or(settings.Timeout, DefaultTimeout)
	var (
		store backend
		err   error
	)
	if path, ok := strings.CutPrefix(settings.Key, "ssh-agent:"); ok {
		store, err = newAgent(settings.KeySetting, path)
	} else if reference, ok := strings.CutPrefix(settings.Key, "vault:"); ok {
		store, err = newVault(settings.KeySetting, reference)
	} else {
		return openFile(ctx, settings)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	public, err := store.publicKey(ctx)
	if err != nil {
		return nil, fmt.Errorf("open the key that %s names: %w", settings.KeySetting, err)
	}
	return &remoteKey{store: store, public: public, timeout: timeout}, nil
}

// A backend is another process that holds one private key. Its methods return by the
// deadline of ctx.
type backend interface {
	publicKey(ctx context.Context) (ed25519.PublicKey, error)
	sign(ctx context.Context, message []byte) ([]byte, error)
}

// A remoteKey is a backend's key as a crypto.Signer. Its public key is read once, so a key
// that is replaced under the same name cannot sign in its place.
type remoteKey struct {
	store   backend
	public  ed25519.PublicKey
	timeout time.Duration
}

func (k *remoteKey) Public() crypto.PublicKey { return k.public }

func (k *remoteKey) Sign(_ io.Reader, message []byte, _ crypto.SignerOpts) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), k.timeout)
	defer cancel()
	start := time.Now()
	signature, err := k.store.sign(ctx, message)
	if err != nil && time.Since(start) >= k.timeout {
		return nil, fmt.Errorf("no answer within %s: %w", k.timeout, err)
	}
	return signature, err
}
