package faulttest

import (
	"net"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"testing"
	"time"

	processes "github.com/shirou/gopsutil/v4/process"
)

// hangTimeout only keeps a broken test from hanging, so it allows for a busy machine.
const hangTimeout = 2 * time.Minute

// Await polls until the condition holds.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(hangTimeout); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// account is nobody for root, whom PostgreSQL and PgBouncer refuse, and otherwise nil.
func account(t testing.TB) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	must(t, err)
	id, err := strconv.ParseUint(nobody.Uid, 10, 32)
	must(t, err)
	return &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}
}

func unprivilegedDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "faulttest-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if owner := account(t); owner != nil {
		must(t, os.Chown(dir, int(owner.Uid), int(owner.Gid)))
	}
	return dir
}

func unprivileged(t testing.TB, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{"LC_ALL=C"}, &syscall.SysProcAttr{Credential: account(t)}
	return cmd
}

type process struct {
	*os.Process
	logPath string
	exited  chan struct{}
}

// start runs a server that logs into dir, and that SIGQUIT ends at once.
func start(t testing.TB, dir string, cmd *exec.Cmd) *process {
	t.Helper()
	log, err := os.CreateTemp(dir, "log-")
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	p := &process{cmd.Process, log.Name(), make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.Signal(syscall.SIGQUIT)
		<-p.exited
	})
	return p
}

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) log() []byte {
	log, _ := os.ReadFile(p.logPath)
	return log
}

// kill ends the process and its children, which need not be in its process group.
func (p *process) kill() {
	// While it is stopped it neither forks nor reaps, so each id stays that of its child.
	if p.Signal(syscall.SIGSTOP) == nil {
		children, _ := (&processes.Process{Pid: int32(p.Pid)}).Children()
		for _, child := range children {
			_ = child.Kill()
		}
		_ = p.Kill()
	}
	<-p.exited
}
