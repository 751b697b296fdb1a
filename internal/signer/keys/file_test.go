package keys_test

import (
	"testing"

	"github.com/verifierd/verifierd/internal/signer/keys"
)

func TestAPassphraseComesFromAFileOrElseAVariable(t *testing.T) {
	const passphrase = " secret wörd "
	path, public := newSSHKey(t, passphrase)
	t.Setenv(keys.PassphraseVariable, passphrase)
	wantSigned(t, mustOpen(t, keys.Settings{Key: path}), public)

	t.Setenv(keys.PassphraseVariable, "another secret")
	for _, saved := range []string{passphrase, passphrase + "\n", "\uFEFF" + passphrase + "\r\n"} {
		wantSigned(t, mustOpen(t, keys.Settings{Key: path, PassphraseFile: write(t, saved)}), public)
	}
	wantRefused(t, keys.Settings{Key: path}, "passphrase is wrong")
	wantRefused(t, keys.Settings{Key: path, PassphraseFile: write(t, "\n")}, "is empty")
	wantRefused(t, keys.Settings{Key: path, PassphraseFile: passphrase}, "--key-passphrase-file")
	wantRefused(t, keys.Settings{Key: "a secret in place of a path"}, "--key")
}
