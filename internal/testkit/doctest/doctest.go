// Package doctest runs the fenced blocks of a Markdown page, so that a guide
// cannot drift from the product.
package doctest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verifierd/verifierd/internal/testkit/statetest"
)

// timeout ends a block that hangs. It is generous, for a loaded machine.
const timeout = 5 * time.Minute

// Block is one fenced block.
type Block struct {
	// Heading is the text of the nearest heading above.
	Heading  string
	Language string
	Code     string
}

// Page is a page's blocks, in order.
type Page []Block

// Read returns the blocks of a Markdown file that are fenced with ``` at the start of a line.
func Read(t testing.TB, path string) (page Page) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var heading string
	var open *Block
	for line := range strings.Lines(string(text)) {
		language, fence := strings.CutPrefix(strings.TrimRight(line, " \r\n"), "```")
		switch {
		case open != nil && fence && language == "":
			page, open = append(page, *open), nil
		case open != nil:
			open.Code += line
		case fence:
			open = &Block{Heading: heading, Language: language}
		case strings.HasPrefix(line, "#"):
			heading = strings.Trim(line, "# \r\n")
		}
	}
	if open != nil {
		t.Fatalf("%s: a block under %q is never closed", path, heading)
	}
	return page
}

// Under returns the blocks directly under a heading.
func (p Page) Under(heading string) (section Page) {
	for _, block := range p {
		if block.Heading == heading {
			section = append(section, block)
		}
	}
	return section
}

// Code returns the blocks in a language. It fails if there are none, so that a
// renamed heading cannot leave a test with nothing to run.
func (p Page) Code(t testing.TB, language string) (code []string) {
	t.Helper()
	for _, block := range p {
		if block.Language == language {
			code = append(code, block.Code)
		}
	}
	if len(code) == 0 {
		t.Fatalf("no %s block", language)
	}
	return code
}

// Shell runs a script with bash in dir, and returns its standard output. The
// first failing command fails the test. Background jobs end with the script.
func Shell(t testing.TB, dir, script string, env ...string) string {
	t.Helper()
	return run(t, dir, env, "bash", "-euo", "pipefail", "-c", script)
}

// Go builds a main package against this module, runs it in dir, and returns its standard output.
func Go(t testing.TB, dir, source string, env ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "snippet")
	if err := os.WriteFile(program+".go", []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, ".", nil, "go", "build", "-o", program, program+".go")
	return run(t, dir, env, program)
}

// FreeAddress returns a loopback address to put in place of one that a page names.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func run(t testing.TB, dir string, env []string, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(os.Environ(), []string{statetest.Variable + "=" + statetest.Home(t)}, env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// Files and not pipes, which a background job would hold open.
	stdout, stderr := newCapture(t), newCapture(t)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err := cmd.Run()
	if cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) // fails if no job is left
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s", program, err, captured(t, stdout), captured(t, stderr))
	}
	return captured(t, stdout)
}

func newCapture(t testing.TB) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "capture"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func captured(t testing.TB, file *os.File) string {
	text, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
