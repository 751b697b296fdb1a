//go:build external

package keys_test

import (
	"crypto/ed25519"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/signer/keys"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// startVault runs a development server with TLS, and points the environment at it.
func startVault(t *testing.T) (process *os.Process, stop func()) {
	const token = "root-secret"
	dir, address := t.TempDir(), doctest.FreeAddress(t)
	server := exec.Command("vault", "server", "-dev-tls", "-dev-tls-cert-dir", dir, "-dev-listen-address", address, "-dev-root-token-id", token, "-dev-no-store-token")
	server.Env = append(os.Environ(), "HOME="+dir)
	t.Setenv("VAULT_ADDR", "https://"+address)
	t.Setenv("VAULT_CACERT", filepath.Join(dir, "vault-ca.pem"))
	t.Setenv("VAULT_TOKEN", token)
	// The development server mounts secret/ last.
	stop = start(t, server, func() bool { return exec.Command("vault", "read", "secret/config").Run() == nil })
	return server.Process, stop
}

func vaultPublicKey(t *testing.T, version int) ed25519.PublicKey {
	var versions map[int]struct {
		PublicKey string `json:"public_key"`
	}
	if err := json.Unmarshal([]byte(run(t, "vault", "read", "-format=json", "-field=keys", "transit/keys/acme")), &versions); err != nil {
		t.Fatal(err)
	}
	public := must.Get(pubkey.Parse(versions[version].PublicKey))
	return public[:]
}

func TestExternalVault(t *testing.T) {
	process, stop := startVault(t)
	settings := keys.Settings{Key: "vault:transit/acme@1", Timeout: time.Minute}
	wantRefused(t, settings, "no such key or mount")
	run(t, "vault", "secrets", "enable", "transit")
	run(t, "vault", "write", "transit/keys/acme", "type=ed25519")
	run(t, "vault", "write", "transit/keys/cipher", "type=aes256-gcm96")
	run(t, "vault", "write", "transit/keys/derived", "type=ed25519", "derived=true")
	wantRefused(t, keys.Settings{Key: "vault:transit/cipher@1"}, "type ed25519")
	wantRefused(t, keys.Settings{Key: "vault:transit/derived@1"}, "must not be derived")
	wantRefused(t, keys.Settings{Key: "vault:transit/acme@2"}, "no version 2")

	signer, public := mustOpen(t, settings), vaultPublicKey(t, 1)
	wantSigned(t, signer, public)

	t.Run("a rotation leaves the pinned version in use", func(t *testing.T) {
		run(t, "vault", "write", "-f", "transit/keys/acme/rotate")
		wantSigned(t, signer, public)
		wantSigned(t, mustOpen(t, keys.Settings{Key: "vault:transit/acme@2"}), vaultPublicKey(t, 2))
	})
	t.Run("the token file is read again", func(t *testing.T) {
		path := write(t, "expired-secret\n")
		t.Setenv("VAULT_TOKEN_FILE", path)
		wantRefused(t, settings, "status 403")
		wantNoReceipt(t, signer, "status 403")
		if err := os.WriteFile(path, []byte(os.Getenv("VAULT_TOKEN")+"\r\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		wantSigned(t, signer, public)
	})
	t.Run("an unknown certificate is refused", func(t *testing.T) {
		t.Setenv("VAULT_CACERT", "")
		wantRefused(t, settings, "certificate")
	})
	t.Run("a frozen server times out", func(t *testing.T) {
		wantNoReceiptWhileStopped(t, mustOpen(t, keys.Settings{Key: settings.Key, Timeout: 2 * time.Second}), process)
		wantSigned(t, signer, public)
	})
	t.Run("another key under the same name cannot sign", func(t *testing.T) {
		run(t, "vault", "write", "transit/keys/acme/config", "deletion_allowed=true")
		run(t, "vault", "delete", "transit/keys/acme")
		run(t, "vault", "write", "transit/keys/acme", "type=ed25519")
		wantNoReceipt(t, signer, "does not verify")
	})
	stop()
	wantNoReceipt(t, signer, "call Vault")
}
