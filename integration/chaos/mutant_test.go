//go:build chaos

package chaos

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func TestTheCheckerFailsWithoutTheEpochCheck(t *testing.T) {
	// A commit still takes the lock, but trusts the registry that it has.
	mutant := buildMutant(t, "../../internal/registry/lock.go",
		"snapshot, err := locked(ctx)", "_ = locked; snapshot, err := r.Cached(), tx.Flush(ctx)")
	l := startLoad(newSite(t, [3]string{mutant, mutant, mutant}), 1)
	// Other requests bring a replica up to date too, so not every revocation shows it.
	faulttest.Await(t, "revocations", func() bool { return l.revoked.Load() >= 30 })
	l.stop()
	found := l.check()
	if len(found.revocation) == 0 {
		t.Fatal("the checker passed replicas that never confirm their registry")
	}
	t.Logf("%d of %d revocations were violated, for example: %s", len(found.revocation), l.revoked.Load(), found.revocation[0])
}

func TestTheCheckerFailsWithoutTheMACCheck(t *testing.T) {
	mutant := buildMutant(t, "../../internal/translog/rowauth/rowauth.go", "hmac.Equal(mac, k.MAC(kind, fields...))", "true")
	l := startLoad(newSite(t, [3]string{mutant, mutant, mutant}), 0)
	l.stop()
	l.forgeOneOfEach()
	// A revocation is final even if its undoing is believed, so that forgery cannot show here.
	for _, forgery := range []string{"admin token", "console session", "read of a forged verdict", "entered the log"} {
		if !strings.Contains(strings.Join(l.forged.believed, "\n"), forgery) {
			t.Errorf("the checker did not report %q: %q", forgery, l.forged.believed)
		}
	}
}

// buildMutant builds verifierd with some text of one file replaced, and leaves the checkout as it is.
func buildMutant(t *testing.T, file, text, replacement string) (program string) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := filepath.Abs(file)
	check(err)
	source, err := os.ReadFile(file)
	check(err)
	if !bytes.Contains(source, []byte(text)) {
		t.Fatalf("%s no longer has %q", file, text)
	}
	dir := t.TempDir()
	patched, overlay, program := filepath.Join(dir, "patched.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "verifierd")
	check(os.WriteFile(patched, bytes.ReplaceAll(source, []byte(text), []byte(replacement)), 0o600))
	check(os.WriteFile(overlay, issuertest.JSON(issuertest.Object{"Replace": issuertest.Object{file: patched}}), 0o600))
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-overlay", overlay, "-o", program, "../../cmd/verifierd").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return program
}
