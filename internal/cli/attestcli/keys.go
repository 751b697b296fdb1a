package attestcli

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/keys"
)

// signingKeys holds the flags that say who signs, and with which keys.
type signingKeys struct {
	deployer, key        string
	olderKeys, rotations []string
	passphraseFile       string
	keyTimeout           time.Duration
	// rename, if it is set, returns what errors call a flag, such as its name in a file of settings.
	rename func(flag string) string
}

// name returns what errors call a flag's setting.
func (k *signingKeys) name(flag string) string {
	if k.rename != nil {
		return k.rename(flag)
	}
	return setting.Attest.Name(flag)
}

func (k *signingKeys) addKeyFlags(cmd *cobra.Command) {
	k.addBackendFlags(cmd, "to sign with")
	flags := cmd.Flags()
	flags.StringVar(&k.deployer, "deployer", "", "`NAME` that the key is pinned for")
	flags.StringArrayVar(&k.olderKeys, "older-key", nil, "an earlier `KEY`, to co-sign under its receipts; repeatable, newest first")
	setting.Require(cmd, "key", "deployer")
	setting.Attest.Bind(cmd, "key", "deployer", "older-key")
}

// addBackendFlags adds --key, with no variable, and the flags that say how to open a key.
func (k *signingKeys) addBackendFlags(cmd *cobra.Command, purpose string) {
	flags := cmd.Flags()
	flags.StringVar(&k.key, "key", "", "Ed25519 `KEY` "+purpose+": a file, ssh-agent:PUBLIC_KEY_FILE or vault:MOUNT/NAME@VERSION")
	flags.StringVar(&k.passphraseFile, "key-passphrase-file", "", "`FILE` with the passphrase of an OpenSSH key (default $ATTEST_KEY_PASSPHRASE, or else ask on the terminal)")
	flags.DurationVar(&k.keyTimeout, "key-timeout", keys.DefaultTimeout, "how long to wait for ssh-agent or Vault")
	setting.Attest.Bind(cmd, "key-passphrase-file", "key-timeout")
}

// flagOnly is the rename of a command that takes its keys from no variable.
func flagOnly(flag string) string { return "--" + flag }

// addRotationFlag is for the commands that accept delegations, whose drafts may be older
// than the current key.
func (k *signingKeys) addRotationFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&k.rotations, "rotated-at", nil, "RFC 3339 `TIME` at which an --older-key was replaced; repeatable, in the same order")
	setting.Attest.Bind(cmd, "rotated-at")
}

// keyFiles lists the settings that may name standard input.
func (k *signingKeys) keyFiles() []string {
	return append([]string{k.key, k.passphraseFile}, k.olderKeys...)
}

func (k *signingKeys) signer() (*attest.Signer, error) {
	if k.keyTimeout <= 0 {
		return nil, errors.New("--key-timeout must be positive")
	}
	current, err := k.open("key", k.key)
	if err != nil {
		return nil, err
	}
	older := make([]crypto.Signer, len(k.olderKeys))
	for i, key := range k.olderKeys {
		older[i], err = k.open("older-key", key)
		if err != nil {
			return nil, err
		}
	}
	signer, err := attest.NewSigner(k.deployer, current, older...)
	if err != nil || len(k.rotations) == 0 {
		return signer, err
	}
	return k.withRotations(signer)
}

func (k *signingKeys) open(flag, key string) (crypto.Signer, error) {
	settings := keys.Settings{Key: key, KeySetting: k.name(flag), PassphraseFile: k.passphraseFile, Timeout: k.keyTimeout}
	return keys.Open(context.Background(), settings)
}

func (k *signingKeys) withRotations(signer *attest.Signer) (*attest.Signer, error) {
	times := make([]time.Time, len(k.rotations))
	for i, text := range k.rotations {
		if times[i].UnmarshalText([]byte(text)) != nil {
			return nil, errors.New("--rotated-at must be an RFC 3339 time with an offset, such as 2027-01-02T09:00:00Z")
		}
	}
	rotated, err := signer.WithRotations(times...)
	if err != nil {
		return nil, fmt.Errorf("--rotated-at: %w", err)
	}
	return rotated, nil
}
