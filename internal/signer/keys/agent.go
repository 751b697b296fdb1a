package keys

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/sync/semaphore"

	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/textfile"
)

// maxAgentConnections keeps a burst of signatures within the agent's listen queue. When that
// queue is full, connecting fails at once instead of waiting.
const maxAgentConnections = 8

// An sshAgent signs with one key in ssh-agent. For Ed25519, an SSH signature is a plain
// signature of the message.
type sshAgent struct {
	socket      string
	key         ssh.PublicKey
	public      ed25519.PublicKey
	connections *semaphore.Weighted
}

func newAgent(setting, publicKeyFile string) (*sshAgent, error) {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" {
		return nil, fmt.Errorf("%s names ssh-agent, but SSH_AUTH_SOCK is not set", setting)
	}
	text, err := textfile.ReadSetting(setting, publicKeyFile)
	if err != nil {
		return nil, err
	}
	parsed, err := pubkey.Parse(string(text))
	if err != nil {
		// The parser's errors are worded for an admin who pins a key.
		return nil, fmt.Errorf("ssh-agent: must be followed by a file with one Ed25519 public key, such as a .pub file, and %s is not one", publicKeyFile)
	}
	public := ed25519.PublicKey(parsed[:])
	key, err := ssh.NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	return &sshAgent{socket: socket, key: key, public: public, connections: semaphore.NewWeighted(maxAgentConnections)}, nil
}

func (a *sshAgent) publicKey(ctx context.Context) (ed25519.PublicKey, error) {
	return a.public, a.call(ctx, func(client agent.Agent) error {
		held, err := client.List()
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(held, func(key *agent.Key) bool { return bytes.Equal(key.Blob, a.key.Marshal()) }) {
			return errors.New("it is locked, or does not hold this key: add it with ssh-add")
		}
		return nil
	})
}

func (a *sshAgent) sign(ctx context.Context, message []byte) ([]byte, error) {
	var signature *ssh.Signature
	err := a.call(ctx, func(client agent.Agent) (err error) {
		signature, err = client.Sign(a.key, message)
		return err
	})
	if err != nil {
		return nil, err
	}
	return signature.Blob, nil
}

// call uses a new connection each time. A late answer then cannot be taken for that of the
// next call, and an agent that was restarted needs no special handling.
func (a *sshAgent) call(ctx context.Context, use func(agent.Agent) error) error {
	if err := a.connections.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("wait for ssh-agent: %w", err)
	}
	defer a.connections.Release(1)
	connection, err := new(net.Dialer).DialContext(ctx, "unix", a.socket)
	if err != nil {
		return fmt.Errorf("connect to ssh-agent: %w", err)
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	if err := use(agent.NewClient(connection)); err != nil {
		return fmt.Errorf("ssh-agent: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}
