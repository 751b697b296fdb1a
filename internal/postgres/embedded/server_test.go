package embedded

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

const childVariable = "EMBEDDED_TEST_SERVE"

var quiet = slog.New(slog.DiscardHandler)

// TestMain doubles as a program that runs a server until its input closes.
func TestMain(m *testing.M) {
	dir := os.Getenv(childVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	server, err := Start(context.Background(), dir, quiet)
	if err == nil {
		fmt.Println(server.URL())
		_, _ = io.Copy(io.Discard, os.Stdin)
		err = server.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one that says %q", err, want)
	}
}

// publicDir is a temporary directory that other accounts can read.
func publicDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "embedded-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

func start(t *testing.T, dir string) *Server {
	t.Helper()
	server, err := Start(t.Context(), dir, quiet)
	check(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	return server
}

// query runs statements, and returns the last one's value if it has one.
func query(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	check(t, err)
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	check(t, err)
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

func pidFile(dir string) string { return filepath.Join(dir, "postgres/data/postmaster.pid") }

func postmasterPID(t *testing.T, dir string) int {
	text, err := os.ReadFile(pidFile(dir))
	check(t, err)
	pid, err := strconv.Atoi(strings.Fields(string(text))[0])
	check(t, err)
	return pid
}

// serve runs a server from another process, and returns its URL.
func serve(t *testing.T, program, dir string, user *syscall.Credential) (*exec.Cmd, string) {
	t.Helper()
	cmd := exec.Command(program)
	cmd.Dir, cmd.Stderr = "/", os.Stderr
	cmd.Env = append(os.Environ(), childVariable+"="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: user}
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	url, err := bufio.NewReader(output).ReadString('\n')
	check(t, err)
	return cmd, strings.TrimSpace(url)
}

func self(t *testing.T) string {
	path, err := os.Executable()
	check(t, err)
	return path
}

func TestKeepsDataInAnyPrivateDirectory(t *testing.T) {
	for name, path := range map[string]string{
		"short": "a b+c&d=%é'",
		"long":  strings.Repeat(`it's "long", `, 15) + "x",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			parent := publicDir(t)
			check(t, os.Chmod(parent, 0o700))
			dir := filepath.Join(parent, path)
			server := start(t, dir)
			query(t, server.URL(), "CREATE TABLE kept AS SELECT 'é' AS word")
			check(t, server.Stop())
			<-server.Done()

			server = start(t, dir)
			psql, err := server.Program("psql")
			check(t, err)
			output, err := exec.Command(psql, "-XAtc", "TABLE kept", server.URL()).CombinedOutput()
			equal(t, string(output), "é\n")
			check(t, err)
			for _, private := range []string{parent, dir, filepath.Join(dir, "postgres")} {
				info, err := os.Stat(private)
				check(t, err)
				equal(t, info.Mode().Perm(), 0o700)
				equal(t, int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid())
			}
		})
	}
}

func TestOneServerForADirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := Attach(t.Context(), dir, quiet)
	fails(t, err, "no database here")

	owner := start(t, dir)
	for setting, want := range map[string]string{
		"fsync": "on", "full_page_writes": "on", "synchronous_commit": "on", "listen_addresses": "", "server_encoding": "UTF8",
	} {
		equal(t, query(t, owner.URL(), "SHOW "+setting), want)
	}
	_, err = Start(t.Context(), dir, quiet)
	equal(t, errors.Is(err, ErrInUse), true)

	guest, err := Attach(t.Context(), dir, quiet)
	check(t, err)
	query(t, guest.URL(), "CREATE TABLE kept AS SELECT 1")
	check(t, guest.Stop())
	equal(t, query(t, owner.URL(), "TABLE kept"), "1")
	check(t, owner.Stop())

	alone, err := Attach(t.Context(), dir, quiet)
	check(t, err)
	equal(t, query(t, alone.URL(), "TABLE kept"), "1")
	check(t, alone.Stop())
	<-alone.Done()
}

func TestMissesCtrlCAndStopsWithAKilledParent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for round := range 3 {
		parent, url := serve(t, self(t), dir, nil)
		group, err := syscall.Getpgid(postmasterPID(t, dir))
		check(t, err)
		if group == parent.Process.Pid {
			t.Fatal("PostgreSQL shares its parent's process group")
		}
		check(t, syscall.Kill(-parent.Process.Pid, syscall.SIGINT))
		got := query(t, url, "CREATE TABLE IF NOT EXISTS rounds (); INSERT INTO rounds DEFAULT VALUES; SELECT count(*) FROM rounds")
		equal(t, got, strconv.Itoa(round+1))
		check(t, parent.Process.Kill())
	}
	// Start waits for every process of the last server to end.
	equal(t, query(t, start(t, dir).URL(), "SELECT count(*) FROM rounds"), "3")
}

func TestRestartsAPostgreSQLThatDies(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := start(t, dir)
	query(t, server.URL(), "CREATE TABLE kept AS SELECT 1")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGQUIT} {
		const started = "SELECT pg_postmaster_start_time()::text"
		before := query(t, server.URL(), started)
		check(t, syscall.Kill(postmasterPID(t, dir), signal))
		check(t, poll(t.Context(), func() (bool, error) {
			select {
			case <-server.Done():
				return false, errors.Join(errors.New("it was not restarted"), server.Stop())
			default:
			}
			conn, err := pgx.Connect(t.Context(), server.URL())
			if err != nil {
				return false, nil
			}
			defer conn.Close(t.Context())
			var now string
			return conn.QueryRow(t.Context(), started).Scan(&now) == nil && now != before, nil
		}))
		equal(t, query(t, server.URL(), "TABLE kept"), "1")
	}

	// A database that has gone is not replaced by an empty one.
	pid := postmasterPID(t, dir)
	check(t, os.Rename(server.dataPath(), server.dataPath()+".away"))
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	<-server.Done()
	fails(t, server.Stop(), "killed")
	fails(t, server.checkExists(), "no database here")
}

func TestDiscardsOnlyADatabaseThatItCreated(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := start(t, dir)
	check(t, server.Discard())
	fails(t, server.checkExists(), "no database here")
	check(t, start(t, dir).Stop())
	check(t, start(t, dir).Discard())
	check(t, server.checkExists())
}

func TestRecoversFromAKilledPostgreSQL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := start(t, dir)
	query(t, server.URL(), "CREATE TABLE kept AS SELECT 1")
	check(t, server.supervisor.stop()) // as if verifierd had died too
	pid := postmasterPID(t, dir)
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	fails(t, server.Stop(), "killed")

	// After a reboot, the id in the lock file may belong to another of the account's processes.
	user, err := defaultAccount()
	check(t, err)
	bystander := user.command("/bin/sleep", "600")
	check(t, bystander.Start())
	defer func() { _, _ = bystander.Process.Kill(), bystander.Wait() }()
	text, err := os.ReadFile(pidFile(dir))
	check(t, err)
	reused := strings.Replace(string(text), strconv.Itoa(pid), strconv.Itoa(bystander.Process.Pid), 1)
	if slices.Contains(strings.Fields(reused), "/proc/self/fd/4") { // only Linux's files are recognised
		check(t, os.WriteFile(pidFile(dir), []byte(reused), 0o600))
	}
	equal(t, query(t, start(t, dir).URL(), "TABLE kept"), "1")
}

func TestLeavesADamagedDatabaseAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := start(t, dir)
	query(t, server.URL(), "CREATE TABLE kept AS SELECT 1")
	check(t, server.Stop())
	for file, want := range map[string]string{"PG_VERSION": "left as it is", "global/pg_control": "pg_control"} {
		path := filepath.Join(server.dataPath(), file)
		check(t, os.Rename(path, path+".away"))
		_, err := Start(t.Context(), dir, quiet)
		fails(t, err, want)
		check(t, os.Rename(path+".away", path))
	}
	equal(t, query(t, start(t, dir).URL(), "TABLE kept"), "1")
}

// Root tries an ordinary user's start too; anyone else is one already.
func TestCopyAndOrdinaryUser(t *testing.T) {
	t.Parallel()
	public := publicDir(t)
	program, dir := filepath.Join(public, "serve"), filepath.Join(public, "data")
	check(t, exec.Command("cp", self(t), program).Run())
	check(t, os.Mkdir(dir, 0o700))
	user, err := defaultAccount()
	check(t, err)
	if user.Credential != nil {
		check(t, os.Chown(dir, int(user.Uid), int(user.Gid)))
	}
	parent, url := serve(t, program, dir, user.Credential)
	query(t, url, "CREATE TABLE kept AS SELECT 1")
	check(t, parent.Process.Kill())
	server := start(t, dir)
	equal(t, query(t, server.URL(), "TABLE kept"), "1")
	check(t, server.Stop())

	restored := filepath.Join(t.TempDir(), "restored")
	check(t, os.CopyFS(restored, os.DirFS(dir)))
	equal(t, query(t, start(t, restored).URL(), "TABLE kept"), "1")
}

func TestBuffersFollowMemory(t *testing.T) {
	for memory, want := range map[uint64]string{0: "32MB", 1 << 30: "256MB", 64 << 30: "1024MB"} {
		equal(t, slices.Contains(settings("", memory), "shared_buffers="+want), true)
	}
}
