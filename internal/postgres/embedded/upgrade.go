package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

// Versions are a database's major versions before and after Upgrade. They are equal if there was
// nothing to do.
type Versions struct{ From, To int }

// Upgrade moves the database of dataDir to the PostgreSQL that a new database would use. The server
// must not be running. oldPrograms is the bin directory of the version that made the database. If
// it is empty, Upgrade looks for that version.
//
// pg_upgrade works on a copy, and the result replaces the cluster in one atomic step. So after a
// failure or a crash, the database is whole, in either the old version or the new one.
func Upgrade(ctx context.Context, dataDir, oldPrograms string, log *slog.Logger) (Versions, error) {
	var versions Versions
	s, err := open(dataDir, func(s *Server) (err error) {
		versions, err = s.upgrade(ctx, oldPrograms, log)
		return err
	})
	if err != nil {
		return Versions{}, err
	}
	return versions, s.Stop()
}

func (s *Server) upgrade(ctx context.Context, oldPrograms string, log *slog.Logger) (Versions, error) {
	if err := s.checkExists(); err != nil {
		return Versions{}, err
	}
	if err := s.mustOwn(ctx); err != nil {
		return Versions{}, err
	}
	s.removeScratch()
	defer s.removeScratch()
	user, err := accountFor(s.home)
	if err != nil {
		return Versions{}, err
	}
	from, err := clusterMajor(s.dataPath())
	if err != nil {
		return Versions{}, err
	}
	newPrograms, err := findOrDownload(ctx, user, anyMajor, log)
	if err != nil {
		return Versions{}, err
	}
	to, err := programMajor(user, filepath.Join(newPrograms, "postgres"))
	switch {
	case err != nil:
		return Versions{}, err
	case to < from:
		return Versions{}, fmt.Errorf("the database is from PostgreSQL %d, and cannot move back to %d in %s", from, to, newPrograms)
	case to == from:
		return Versions{from, to}, nil
	}
	oldPrograms, err = findOldPrograms(ctx, user, oldPrograms, from, log)
	if err != nil {
		return Versions{}, err
	}
	upgraded, err := s.upgradeCopy(ctx, user, oldPrograms, newPrograms, log)
	if err != nil {
		return Versions{}, fmt.Errorf("the upgrade failed, and the database is still on PostgreSQL %d: %w", from, err)
	}
	if err := exchange(upgraded, s.dataPath()); err != nil {
		return Versions{}, fmt.Errorf("the database is still on PostgreSQL %d, since the file system did not swap it for the upgraded one: %w", from, err)
	}
	// The swap must be on disk before the old cluster, now a scratch directory, is removed.
	return Versions{from, to}, syncPath(s.home)
}

// findOldPrograms returns the bin directory of the version that made the database. It ignores
// binVariable, which names the new version.
func findOldPrograms(ctx context.Context, user account, given string, major int, log *slog.Logger) (string, error) {
	if given != "" {
		dir, err := filepath.Abs(given)
		if err != nil {
			return "", err
		}
		found, err := programMajor(user, filepath.Join(dir, "postgres"))
		if err != nil {
			return "", fmt.Errorf("--old-bin %s: %w", given, err)
		}
		if found != major {
			return "", fmt.Errorf("--old-bin %s holds PostgreSQL %d, but the database is from %d", given, found, major)
		}
		return dir, nil
	}
	if dir, err := findAmong(installations(), user, major); err == nil {
		return dir, nil
	}
	if err := download(ctx, major, log); err != nil {
		return "", fmt.Errorf("only PostgreSQL %[1]d can read this database, so the upgrade needs its programs once more. "+
			"Install them beside the new ones, or name their bin directory with --old-bin. The package is postgresql-%[1]d on Debian and Ubuntu, "+
			"postgresql%[1]d on Alpine, postgresql@%[1]d in Homebrew, postgresql-upgrade on Fedora and postgresql-old-upgrade on Arch.\n"+
			"Downloading them failed: %[2]w", major, err)
	}
	return findAmong(downloaded(), user, major)
}

// adviseUpgrade adds the way out to the error that a cluster's own version was not found, if a
// newer version is there.
func adviseUpgrade(notFound error, user account, major int) error {
	dir, err := find(user, anyMajor)
	if err != nil {
		return notFound
	}
	newest, err := programMajor(user, filepath.Join(dir, "postgres"))
	if err != nil || newest <= major {
		return notFound
	}
	return fmt.Errorf("%w\nTo move the database to PostgreSQL %d, run `verifierd upgrade-database`", notFound, newest)
}

// upgradeCopy builds an upgraded copy of the cluster, and returns its path once it is on disk.
//
// pg_upgrade starts servers of its own, which outlive it if it is killed. That is why it never sees
// the real cluster. Such a server ends by itself within a minute of its directory's removal.
func (s *Server) upgradeCopy(ctx context.Context, user account, oldPrograms, newPrograms string, log *slog.Logger) (string, error) {
	// pg_upgrade needs a cluster that was shut down cleanly, and the last server may have crashed.
	if err := s.boot(ctx, user, oldPrograms, log); err != nil {
		return "", err
	}
	if err := s.stopPostgres(); err != nil {
		return "", err
	}
	oldPath, err := s.copyCluster()
	if err != nil {
		return "", fmt.Errorf("copy the database: %w", err)
	}
	newPath, err := s.initScratchCluster(ctx, user, newPrograms, log)
	if err != nil {
		return "", err
	}
	oldDir, err := user.adopt(oldPath)
	if err != nil {
		return "", err
	}
	defer oldDir.Close()
	newDir, err := user.adopt(newPath)
	if err != nil {
		return "", err
	}
	defer newDir.Close()

	// With --link, the two scratch clusters share their files, so the data is copied only once.
	cmd := user.command(filepath.Join(newPrograms, "pg_upgrade"), "--link", "--username="+superuser,
		"--old-bindir="+oldPrograms, "--new-bindir="+newPrograms)
	workIn(cmd, oldDir)
	sockets, release, err := passSocketDir(cmd, oldDir)
	if err != nil {
		return "", err
	}
	defer release()
	cmd.Args = append(cmd.Args, "--socketdir="+sockets, "--old-datadir="+passDir(cmd, oldDir), "--new-datadir="+passDir(cmd, newDir))
	return newPath, runToEnd(ctx, cmd, log)
}

// copyCluster copies the stopped cluster to a temporary directory, and returns its path. It refuses
// symbolic links, through which the copy would share files with the original.
func (s *Server) copyCluster() (string, error) {
	err := filepath.WalkDir(s.dataPath(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSymlink {
			return errors.New(path + " is a symbolic link: move its target there, or run pg_upgrade yourself")
		}
		return err
	})
	if err != nil {
		return "", err
	}
	path, err := os.MkdirTemp(s.home, scratchPrefix)
	if err != nil {
		return "", err
	}
	return path, os.CopyFS(path, os.DirFS(s.dataPath()))
}
