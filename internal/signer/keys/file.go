package keys

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/term"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/textfile"
)

// PassphraseVariable names the environment variable that may hold a key's passphrase.
const PassphraseVariable = "ATTEST_KEY_PASSPHRASE"

func openFile(ctx context.Context, settings Settings) (crypto.Signer, error) {
	text, err := textfile.ReadSetting(settings.KeySetting, settings.Key)
	if err != nil {
		return nil, err
	}
	key, err := attest.ParsePrivateKey(text)
	if errors.Is(err, attest.ErrPassphraseNeeded) {
		var passphrase []byte
		passphrase, err = readPassphrase(ctx, settings)
		if err == nil {
			key, err = attest.ParsePrivateKeyWithPassphrase(text, passphrase)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Key, err)
	}
	return key, nil
}

// readPassphrase drops the line end that editors and shells add. It keeps spaces, which can
// be part of a passphrase.
func readPassphrase(ctx context.Context, settings Settings) (passphrase []byte, err error) {
	value, isSet := os.LookupEnv(PassphraseVariable)
	switch {
	case settings.PassphraseFile != "":
		passphrase, err = textfile.ReadSetting("--key-passphrase-file", settings.PassphraseFile)
	case isSet:
		passphrase = []byte(value)
	default:
		passphrase, err = askOnTerminal(ctx, settings.Key)
	}
	if err != nil {
		return nil, err
	}
	passphrase = bytes.TrimRight(passphrase, "\r\n")
	if len(passphrase) == 0 {
		return nil, errors.New("the key has a passphrase, but the one that was given is empty")
	}
	return passphrase, nil
}

// askOnTerminal uses the controlling terminal, because standard input and output may carry
// the content to sign, or a protocol.
func askOnTerminal(ctx context.Context, path string) ([]byte, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("%w, and there is no terminal to ask on: set --key-passphrase-file or %s", attest.ErrPassphraseNeeded, PassphraseVariable)
	}
	defer terminal.Close()
	descriptor := int(terminal.Fd())
	state, err := term.GetState(descriptor)
	if err != nil {
		return nil, fmt.Errorf("ask for the passphrase: %w", err)
	}
	// An interrupt must not leave the terminal with its echo off.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	fmt.Fprintf(terminal, "Passphrase for %s: ", textfile.Safe(path))
	defer fmt.Fprintln(terminal)

	var passphrase []byte
	done := make(chan error, 1)
	go func() {
		var err error
		passphrase, err = term.ReadPassword(descriptor)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, errors.Join(errors.New("no passphrase was entered"), term.Restore(descriptor, state))
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("read the passphrase: %w", err)
		}
		return passphrase, nil
	}
}
