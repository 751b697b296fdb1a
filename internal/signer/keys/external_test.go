//go:build external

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

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestExternalExamplesOfTheManual(t *testing.T) {
	startAgent(t, useAgentSocket(t))
	startVault(t)
	page := doctest.Read(t, "../../../docs/keys.md")
	path := "PATH=" + filepath.Dir(binarytest.Path(t, "attest")) + ":" + os.Getenv("PATH")
	for heading, publicKeyFile := range map[string]string{"Passphrases": "locked.key.pub", "ssh-agent": "acme.key.pub", "Vault": ""} {
		dir := t.TempDir()
		doctest.Shell(t, dir, page.Under(heading).Code(t, "sh")[0], path)
		var public ed25519.PublicKey
		if publicKeyFile == "" {
			public = vaultPublicKey(t, 1)
		} else {
			parsed := must.Get(pubkey.Parse(string(must.Get(os.ReadFile(filepath.Join(dir, publicKeyFile))))))
			public = parsed[:]
		}
		leaf := must.Get(attest.ParseChain(must.Get(os.ReadFile(filepath.Join(dir, "plan.json"))))).Leaf()
		if !ed25519.Verify(public, leaf.SignedBytes(), leaf.Signature[:]) {
			t.Errorf("the example under %q signed with another key", heading)
		}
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
