package keys_test

import (
	"crypto/ed25519"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/keys"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// TestMain keeps the tests away from the developer's own agent, Vault and passphrase.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "VAULT_") || strings.HasPrefix(name, "ATTEST_") || name == "SSH_AUTH_SOCK" {
			_ = os.Unsetenv(name)
		}
	}
	os.Exit(binarytest.Main(m, (*testing.M).Run))
}

func open(t *testing.T, settings keys.Settings) (*attest.Signer, error) {
	settings.KeySetting = "--key"
	key, err := keys.Open(t.Context(), settings)
	if err != nil {
		return nil, err
	}
	return attest.NewSigner("acme", key)
}

func mustOpen(t *testing.T, settings keys.Settings) *attest.Signer {
	t.Helper()
	signer, err := open(t, settings)
	if err != nil {
		t.Fatal(err)
	}
	return signer
}

// wantRefused also requires that the error does not hold the word "secret".
func wantRefused(t *testing.T, settings keys.Settings, cause string) {
	t.Helper()
	if _, err := open(t, settings); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want an error about %q that quotes no secret", err, cause)
	}
}

var statement = attest.Statement{System: "planner", Output: []byte("the plan")}

func wantSigned(t *testing.T, signer *attest.Signer, public ed25519.PublicKey) {
	t.Helper()
	chain, err := signer.Sign(t.Context(), statement)
	if err != nil || !ed25519.Verify(public, chain.Leaf().SignedBytes(), chain.Leaf().Signature[:]) {
		t.Errorf("no receipt was signed with the key: %v", err)
	}
}

// start runs a server until the test ends or stop is called, and waits until it is ready.
func start(t *testing.T, server *exec.Cmd, isReady func() bool) (stop func()) {
	t.Helper()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	stop = func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}
	t.Cleanup(stop)
	for deadline := time.Now().Add(2 * time.Minute); !isReady(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s did not start", server.Path)
		}
	}
	return stop
}

func write(t *testing.T, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// newSSHKey saves a new OpenSSH key, and its public key beside it. The passphrase may be empty.
func newSSHKey(t *testing.T, passphrase string) (path string, public ed25519.PublicKey) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	block := must.Get(ssh.MarshalPrivateKey(private, ""))
	if passphrase != "" {
		block = must.Get(ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte(passphrase)))
	}
	path = write(t, string(pem.EncodeToMemory(block)))
	if err := os.WriteFile(path+".pub", ssh.MarshalAuthorizedKey(must.Get(ssh.NewPublicKey(public))), 0o600); err != nil {
		t.Fatal(err)
	}
	return path, public
}
