// Package backup copies a database with pg_dump, brings it back, and makes a restored one safe to serve.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres"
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
	// A newer schema may have tables that this program would take for another program's.
	if err := postgres.RefuseNewer(ctx, pool); err != nil {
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
	if err := writeDump(ctx, pool, filepath.Join(partial, dumpFile)); err != nil {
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

// writeDump dumps the database without other programs' tables, and checks that a restore can select
// verifierd's objects from the result. It prefers the server's own version of pg_dump, whose
// format the most versions of pg_restore can read.
func writeDump(ctx context.Context, pool *pgxpool.Pool, path string) error {
	var major int
	if err := pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::int / 10000").Scan(&major); err != nil {
		return fmt.Errorf("reading the version of PostgreSQL: %w", err)
	}
	program, err := embedded.OldestClient("pg_dump", major)
	if err != nil {
		return err
	}
	exclusions, err := excludeOtherTables(ctx, pool)
	if err != nil {
		return err
	}
	cmd, err := clientCommand(ctx, pool, program,
		append(exclusions, "--format=custom", "--no-blobs", "--no-publications", "--no-subscriptions", "--file="+path)...)
	if err != nil {
		return err
	}
	if err := run(cmd); err != nil {
		return err
	}
	_, _, err = selectEntries(ctx, pool, path)
	return err
}
