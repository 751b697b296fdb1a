// Package statetest keeps tests out of the user's real state directory, where a
// server records how far its database has got.
package statetest

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// Variable names the user's state directory.
const Variable = "XDG_STATE_HOME"

// Main calls run with a temporary state directory for the whole process, and
// returns its exit code. Servers that run inside the test binary use that one.
func Main(run func() int) int {
	dir, err := os.MkdirTemp("", "statetest-")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		err = os.Setenv(Variable, dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "make a state directory for the tests:", err)
		return 1
	}
	return run()
}

var homes sync.Map // from a testing.TB to a func() string

// Home returns the state directory for the programs that a test runs. It is the
// same for the whole test, as it is for a user who restarts a server.
func Home(t testing.TB) string {
	home, known := homes.LoadOrStore(t, sync.OnceValue(t.TempDir))
	if !known {
		t.Cleanup(func() { homes.Delete(t) })
	}
	return home.(func() string)()
}
