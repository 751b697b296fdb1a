// Package backup copies a database with pg_dump, brings it back, and makes a restored one safe to serve.
package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/translog"
)

// dumpFile is the database in a backup's directory. The log key lies beside it, as in a data directory.
const dumpFile = "database.dump"

// Write makes a backup in a new directory, which appears only once it is complete and on disk. It
// fails if path exists. If keyFile is empty, the backup does not include the log key.
func Write(ctx context.Context, pool *pgxpool.Pool, keyFile, path string) error {
	path = filepath.Clean(path)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, fmt.Errorf("%s exists, and a backup replaces nothing: name a new directory", path))
	}
	if err := CheckFinished(ctx, pool); err != nil {
		return err
	}
	key, err := translog.ReadKey(ctx, pool)
	if err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(path), ".partial-backup-")
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", path, err)
	}
	defer os.RemoveAll(partial)
	if keyFile != "" {
		if err := key.CheckFile(keyFile); err != nil {
			return fmt.Errorf("%w\nIf you keep the key elsewhere, use --without-log-key", err)
		}
		if err := copyKey(keyFile, filepath.Join(partial, datadir.LogKey)); err != nil {
			return err
		}
	}
	if err := runClient(ctx, pool, "pg_dump", "--format=custom", "--file="+filepath.Join(partial, dumpFile)); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return errors.Join(datadir.Dir(path).Sync(), datadir.Dir(filepath.Dir(path)).Sync())
}

func copyKey(from, to string) error {
	text, err := datadir.Dir(filepath.Dir(from)).Read(filepath.Base(from))
	if err != nil {
		return err
	}
	return datadir.Dir(filepath.Dir(to)).Write(filepath.Base(to), text)
}

// runClient runs one of PostgreSQL's programs on the pool's database.
func runClient(ctx context.Context, pool *pgxpool.Pool, name string, args ...string) error {
	var major int
	if err := pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::int / 10000").Scan(&major); err != nil {
		return fmt.Errorf("reading the version of PostgreSQL: %w", err)
	}
	program, err := embedded.ClientProgram(name, major)
	if err != nil {
		return err
	}
	target, err := forLibpq(pool.Config().ConnString())
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, append([]string{"--no-password", "--dbname=" + target}, args...)...)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+pool.Config().ConnConfig.Password)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s failed (%w)\n%s", name, err, bytes.TrimSpace(output))
	}
	return nil
}

// forLibpq returns a database URL for PostgreSQL's own programs. It removes the parameters that
// only pgx understands. It also removes passwords, because other users can read a command line.
func forLibpq(connection string) (string, error) {
	u, err := url.Parse(connection)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		return "", errors.New("give the database as a URL: postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	u.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name)
		return strings.HasPrefix(name, "pool_") || strings.HasSuffix(name, "password") ||
			strings.HasSuffix(name, "_cache_capacity") || name == "default_query_exec_mode"
	}), "&")
	return u.String(), nil
}
