package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// run starts PostgreSQL, and keeps it running until Stop. The caller holds the lock on s.home.
func (s *Server) run(ctx context.Context, log *slog.Logger) error {
	major, err := clusterMajor(s.dataPath())
	if err != nil {
		return err
	}
	user, err := accountFor(s.home)
	if err != nil {
		return err
	}
	programs, err := findOrDownload(ctx, user, major, log)
	if err != nil {
		return adviseUpgrade(err, user, major)
	}
	s.removeScratch()
	if major == anyMajor {
		log.Info("creating the database", "dir", s.dataPath(), "programs", programs)
		if err := s.create(ctx, user, programs, log); err != nil {
			return err
		}
	}
	if err := s.boot(ctx, user, programs, log); err != nil {
		return err
	}
	s.supervise(user, programs, log)
	return nil
}

// boot starts PostgreSQL on the existing cluster, and returns once it accepts connections.
func (s *Server) boot(ctx context.Context, user account, programs string, log *slog.Logger) error {
	if err := os.MkdirAll(s.runPath(), 0o700); err != nil {
		return err
	}
	run, err := user.adopt(s.runPath())
	if err != nil {
		return err
	}
	defer run.Close()
	// The server of a killed verifierd may still be shutting down, and holds this lock until it
	// has. Our server will inherit the lock in the same way.
	if locked, _ := tryLock(run); !locked {
		log.Info("waiting for the previous PostgreSQL to stop")
	}
	if err := poll(ctx, func() (bool, error) { return tryLock(run) }); err != nil {
		return fmt.Errorf("wait for the previous PostgreSQL to stop: %w", err)
	}
	if err := s.launch(user, programs, run, log); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) {
		select {
		case <-s.process.done:
			return false, errors.Join(errors.New("PostgreSQL did not start"), s.process.err)
		default:
			return s.ready(ctx)
		}
	})
}

// clusterMajor returns the version that made a cluster, or anyMajor if there is none.
func clusterMajor(dir string) (int, error) {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return anyMajor, nil
	}
	text, err := os.ReadFile(filepath.Join(dir, "PG_VERSION"))
	if err != nil {
		return 0, fmt.Errorf("the database is damaged or unreadable, and was left as it is: %w", err)
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || major <= 0 {
		return 0, fmt.Errorf("the database is damaged, and was left as it is: %s/PG_VERSION holds no version", dir)
	}
	return major, nil
}

// scratchPrefix starts the names of the temporary directories in s.home. None of them ever holds
// the only copy of any data.
const scratchPrefix = "scratch-"

// removeScratch removes the temporary directories, including those that a crash left behind.
func (s *Server) removeScratch() {
	names, _ := fs.Glob(os.DirFS(s.home), scratchPrefix+"*")
	for _, name := range names {
		_ = os.RemoveAll(filepath.Join(s.home, name)) // the next start tries again
	}
}

// create builds the cluster under another name, so that a crash never leaves half of one in place.
func (s *Server) create(ctx context.Context, user account, programs string, log *slog.Logger) error {
	defer s.removeScratch()
	path, err := s.initScratchCluster(ctx, user, programs, log)
	if err != nil {
		return err
	}
	if err := os.Rename(path, s.dataPath()); err != nil {
		return err
	}
	s.created = true
	dataDir := filepath.Dir(s.home)
	_ = syncPath(filepath.Dir(dataDir)) // not ours, so perhaps not readable
	return errors.Join(syncPath(s.home), syncPath(dataDir))
}

// initScratchCluster makes an empty cluster in a temporary directory, and returns its path.
func (s *Server) initScratchCluster(ctx context.Context, user account, programs string, log *slog.Logger) (string, error) {
	path, err := os.MkdirTemp(s.home, scratchPrefix)
	if err != nil {
		return "", err
	}
	dir, err := user.adopt(path)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	cmd := user.command(filepath.Join(programs, "initdb"), "--username="+superuser, "--encoding=UTF8", "--locale=C",
		"--auth-local=trust", "--auth-host=reject", "--data-checksums", "--no-instructions")
	cmd.Args = append(cmd.Args, "--pgdata="+passDir(cmd, dir))
	return path, runToEnd(ctx, cmd, log)
}

func (s *Server) launch(user account, programs string, run *os.File, log *slog.Logger) error {
	if err := s.locateSocket(); err != nil {
		return err
	}
	data, err := user.adopt(s.dataPath())
	if err != nil {
		return err
	}
	defer data.Close()

	cmd := user.command(filepath.Join(programs, "postgres"))
	cmd.Args = append(cmd.Args, "-D", passDir(cmd, data))
	sockets, release, err := passSocketDir(cmd, run)
	if err != nil {
		return err
	}
	s.release = append(s.release, release)
	for _, setting := range settings(sockets, memoryBytes()) {
		cmd.Args = append(cmd.Args, "-c", setting)
	}
	if err := s.clearStaleLocks(sockets); err != nil {
		return err
	}
	s.process, err = spawn(cmd, log)
	return err
}

// clearStaleLocks removes the lock files of a killed server. PostgreSQL would refuse to start if
// their process id had been reused. We hold the lock on the run directory, so no server that
// verifierd started is alive. A server that was started by hand names another socket directory,
// and its file is left alone.
func (s *Server) clearStaleLocks(sockets string) error {
	pidFile := filepath.Join(s.dataPath(), "postmaster.pid")
	if text, err := os.ReadFile(pidFile); err == nil && strings.Contains(string(text), "\n"+sockets+"\n") {
		if err := os.Remove(pidFile); err != nil {
			return err
		}
	}
	return os.RemoveAll(filepath.Join(s.runPath(), ".s.PGSQL."+port+".lock"))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
