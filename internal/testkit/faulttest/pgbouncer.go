package faulttest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ExecMode is the URL parameter that turns prepared statements off.
const ExecMode = "&default_query_exec_mode=exec"

const bouncerConfig = `[databases]
postgres = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 12
max_client_conn = 500
server_login_retry = 1
log_connections = 0
log_disconnections = 0
`

// Bouncer is a PgBouncer in transaction mode.
type Bouncer struct {
	Address string

	t       testing.TB
	config  string
	process *process
}

// StartBouncer pools connections to the server at an address.
func StartBouncer(t testing.TB, server string) *Bouncer {
	t.Helper()
	b := &Bouncer{Address: freeAddress(t), t: t, config: filepath.Join(unprivilegedDir(t), "pgbouncer.ini")}
	_, serverPort, _ := net.SplitHostPort(server)
	_, port, _ := net.SplitHostPort(b.Address)
	must(t, os.WriteFile(b.config, fmt.Appendf(nil, bouncerConfig, serverPort, port), 0o644))
	b.Start()
	return b
}

// Start returns once it listens.
func (b *Bouncer) Start() {
	b.t.Helper()
	path, err := exec.LookPath("pgbouncer")
	if err != nil {
		path = "/usr/sbin/pgbouncer" // off an ordinary user's PATH on Debian
	}
	b.process = start(b.t, filepath.Dir(b.config), unprivileged(b.t, path, b.config))
	Await(b.t, "PgBouncer to start", func() bool {
		if b.process.ended() {
			b.t.Fatalf("PgBouncer did not start:\n%s", b.process.log())
		}
		conn, err := net.Dial("tcp", b.Address)
		return err == nil && conn.Close() == nil
	})
}

// Kill is kill -9.
func (b *Bouncer) Kill() { b.process.kill() }

// Supervise starts PgBouncer again if it has ended by itself, as old versions can on a cancel request.
func (b *Bouncer) Supervise() {
	b.t.Helper()
	if b.process.ended() {
		log := b.process.log()
		b.t.Logf("PgBouncer crashed, and is started again. Its log ends:\n%s", log[max(0, len(log)-500):])
		b.Start()
	}
}
