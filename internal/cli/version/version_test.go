package version_test

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// The linker ignores -X for a variable that does not exist, so a rename would
// otherwise leave releases without their version.
func TestTheLinkerSetsTheVersionOfBothPrograms(t *testing.T) {
	const module = "github.com/verifierd/verifierd"
	dir := t.TempDir()
	build := exec.Command("go", "build", "-o", dir, "-ldflags", "-s -w -X "+module+"/internal/cli/version.override=v9.8.7", module+"/cmd/...")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	for _, program := range []string{"verifierd", "attest"} {
		printed, err := exec.Command(filepath.Join(dir, program), "--version").Output()
		if want := program + " version v9.8.7\n"; err != nil || string(printed) != want {
			t.Errorf("got %q and %v, want %q", printed, err, want)
		}
	}
}
