package keys_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verifierd/verifierd/internal/signer/keys"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestAPassphraseIsAskedForOnTheTerminalWithoutEcho(t *testing.T) {
	// The test runs itself in a new session, so that it controls which terminal there is.
	if path := os.Getenv("TEST_LOCKED_KEY"); path != "" {
		mustOpen(t, keys.Settings{Key: path})
		return
	}
	path, _ := newSSHKey(t, "secret")
	command := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "TEST_LOCKED_KEY="+path)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		return cmd
	}
	if output, err := command().CombinedOutput(); err == nil || !strings.Contains(string(output), "no terminal") {
		t.Errorf("without a terminal: %v\n%s", err, output)
	}

	for typed, want := range map[string]string{"secret\n": "PASS", "\x03": "no passphrase was entered"} {
		keyboard, terminal := openTerminal(t)
		echoes := func() bool {
			return must.Get(unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)).Lflag&unix.ECHO != 0
		}
		cmd := command()
		cmd.Stdin = terminal
		cmd.Stdout = terminal
		cmd.SysProcAttr.Setctty = true
		start(t, cmd, func() bool { return !echoes() })
		_ = terminal.Close()
		must.Get(keyboard.WriteString(typed))
		shown, _ := io.ReadAll(keyboard) // ends with an error when the process exits
		if text := string(shown); !strings.Contains(text, "Passphrase for") || !strings.Contains(text, want) || strings.Contains(text, "secret") || !echoes() {
			t.Errorf("after %q the echo is %v, and the terminal shows %q", typed, echoes(), text)
		}
	}
}

// openTerminal returns the two ends of a new pseudo-terminal.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard = must.Get(os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0))
	t.Cleanup(func() { _ = keyboard.Close() })
	if err := unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	number := must.Get(unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN))
	return keyboard, must.Get(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
}
