//go:build external

package keys_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/verifierd/verifierd/internal/signer/keys"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// useAgentSocket points SSH_AUTH_SOCK at a path that is short enough for a socket.
func useAgentSocket(t *testing.T) string {
	dir := must.Get(os.MkdirTemp("", "agent"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	t.Setenv("SSH_AUTH_SOCK", socket)
	return socket
}

func startAgent(t *testing.T, socket string) (process *os.Process, stop func()) {
	_ = os.Remove(socket)
	agent := exec.Command("ssh-agent", "-D", "-a", socket)
	stop = start(t, agent, func() bool {
		connection, err := net.Dial("unix", socket)
		return err == nil && connection.Close() == nil
	})
	return agent.Process, stop
}

func TestExternalSSHAgent(t *testing.T) {
	path, public := newSSHKey(t, "")
	login, _ := newSSHKey(t, "")
	settings := keys.Settings{Key: "ssh-agent:" + path + ".pub", Timeout: time.Minute}
	wantRefused(t, settings, "SSH_AUTH_SOCK")
	socket := useAgentSocket(t)
	wantRefused(t, settings, "connect to ssh-agent")
	process, stop := startAgent(t, socket)
	run(t, "ssh-add", login)
	wantRefused(t, settings, "does not hold this key")
	wantRefused(t, keys.Settings{Key: "ssh-agent:" + path}, "such as a .pub file")

	run(t, "ssh-add", path)
	signer := mustOpen(t, settings)
	var burst sync.WaitGroup
	for range 200 {
		burst.Go(func() { wantSigned(t, signer, public) })
	}
	burst.Wait()

	settings.Timeout = 2 * time.Second
	wantNoReceiptWhileStopped(t, mustOpen(t, settings), process)
	wantSigned(t, signer, public)

	stop()
	wantNoReceipt(t, signer, "connect to ssh-agent")
	startAgent(t, socket)
	wantNoReceipt(t, signer, "ssh-agent")
	run(t, "ssh-add", path)
	wantSigned(t, signer, public)
}
