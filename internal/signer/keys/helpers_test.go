package keys_test

import (
	"crypto/ed25519"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/signer/keys"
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
	os.Exit(m.Run())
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

func wantNoReceipt(t *testing.T, signer *attest.Signer, cause string) {
	t.Helper()
	if chain, err := signer.Sign(t.Context(), statement); chain != nil || !errors.Is(err, attest.ErrKeyFailed) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want no receipt and an error about %q", err, cause)
	}
}

// wantNoReceiptWhileStopped freezes the process that holds the key, and then lets it go on.
func wantNoReceiptWhileStopped(t *testing.T, signer *attest.Signer, process *os.Process) {
	t.Helper()
	if err := process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = process.Signal(syscall.SIGCONT) }()
	if _, err := syscall.Wait4(process.Pid, nil, syscall.WUNTRACED, nil); err != nil {
		t.Fatal(err)
	}
	wantNoReceipt(t, signer, "no answer within")
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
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

func sshKeygen(t *testing.T, passphrase string) (path string, public ed25519.PublicKey) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "key")
	run(t, "ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path)
	parsed := must.Get(pubkey.Parse(string(must.Get(os.ReadFile(path + ".pub")))))
	return path, parsed[:]
}
