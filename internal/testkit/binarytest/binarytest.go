// Package binarytest installs the project's programs and runs them as users do.
package binarytest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/statetest"
)

// ProgramsVariable names a directory where both programs are already installed.
// `make test` sets it, so that each package does not link them again.
const ProgramsVariable = "VERIFIERD_TEST_PROGRAMS"

var (
	binDir    string
	installs  sync.Map // of a program's name to its func() error
	checkout  string
	startEnv  = os.Environ()
	errNoMain = errors.New("call binarytest.Main from TestMain")
)

// Main runs the tests through run, and removes the programs afterwards. Use it as
//
//	func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }
//
// or with (*testing.M).Run where no database is needed.
func Main(m *testing.M, run func(*testing.M) int) int {
	fail := func(err error) int {
		fmt.Fprintln(os.Stderr, "binarytest:", err)
		return 1
	}
	var err error
	checkout, err = os.Getwd()
	if err != nil {
		return fail(err)
	}
	binDir, err = os.MkdirTemp("", "binarytest-")
	if err != nil {
		return fail(err)
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	// Some tests run a program as another user.
	if err := os.Chmod(binDir, 0o755); err != nil {
		return fail(err)
	}
	return statetest.Main(func() int { return run(m) })
}

// Path returns where "verifierd" or "attest" is, after installing it once with go install.
func Path(t testing.TB, program string) string {
	t.Helper()
	if dir := os.Getenv(ProgramsVariable); dir != "" {
		return filepath.Join(dir, program)
	}
	install, _ := installs.LoadOrStore(program, sync.OnceValue(func() error {
		if binDir == "" {
			return errNoMain
		}
		cmd := exec.Command("go", "install", "-buildvcs=false", "github.com/verifierd/verifierd/cmd/"+program)
		cmd.Dir, cmd.Env = checkout, append(slices.Clone(startEnv), "GOBIN="+binDir)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go install: %w\n%s", err, output)
		}
		return nil
	}))
	if err := install.(func() error)(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(binDir, program)
}

// Command prepares a program to run outside the checkout, without the settings
// of whoever runs the tests, and with the test's own state directory.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Path(t, program), args...)
	cmd.Dir = binDir
	cmd.Env = append(Environ(), statetest.Variable+"="+statetest.Home(t))
	return cmd
}

// Environ is the environment less the programs' own variables, but for the one that says which PostgreSQL is under test.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		own := strings.HasPrefix(variable, "VERIFIERD_") || strings.HasPrefix(variable, "ATTEST_")
		return own && !strings.HasPrefix(variable, "VERIFIERD_POSTGRES_BIN=")
	})
}
