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
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/translog"
)

// unfinished is a table that stands from before the data arrives until it is fenced.
const unfinished = "restore_unfinished"

// CheckFinished keeps a replica off a database whose restore is under way, or was cut short.
func CheckFinished(ctx context.Context, db postgres.Querier) error {
	var found bool
	if err := db.QueryRow(ctx, "SELECT to_regclass('"+unfinished+"') IS NOT NULL").Scan(&found); err != nil || !found {
		return err
	}
	return errors.New("a restore into this database has not finished: run `verifierd restore` again, or `verifierd restored` if the data is there")
}

// Source is a backup's directory.
type Source string

// Check refuses what is not a backup, and a restore that would lack the log key.
func (s Source) Check(keyFile string) error {
	if _, err := os.Stat(s.path(dumpFile)); err != nil {
		return fmt.Errorf("%s is not a directory that `verifierd backup` made: %w", s, err)
	}
	if _, err := os.Stat(s.keyOr(keyFile)); err != nil {
		return fmt.Errorf("the backup holds no log key, so name it with --log-key-file: %w", textfile.WithoutPath(err))
	}
	return nil
}

func (s Source) path(name string) string { return filepath.Join(string(s), name) }

// keyOr returns keyFile if that exists, and otherwise the backup's key.
func (s Source) keyOr(keyFile string) string {
	if _, err := os.Lstat(keyFile); errors.Is(err, fs.ErrNotExist) {
		return s.path(datadir.LogKey)
	}
	return keyFile
}

// Restore loads the backup into an empty database, and fences that. It copies
// the backup's log key to config.KeyFile, unless a file is there.
func (s Source) Restore(ctx context.Context, config translog.Config, journalFiles ...string) (*Fenced, error) {
	if empty, err := isEmpty(ctx, config.Pool); err != nil {
		return nil, err
	} else if !empty {
		return nil, errors.Join(errors.New("the database is not empty, and a restore replaces nothing: name a new data directory or database"), CheckFinished(ctx, config.Pool))
	}
	if _, err := config.Pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+unfinished+" ()"); err != nil {
		return nil, err
	}
	if err := runClient(ctx, config.Pool, "pg_restore", "--single-transaction", "--no-owner", "--no-privileges", "--", s.path(dumpFile)); err != nil {
		return nil, err
	}
	if from := s.keyOr(config.KeyFile); from != config.KeyFile {
		if err := copyKey(from, config.KeyFile); err != nil {
			return nil, fmt.Errorf("copying the backup's log key to --log-key-file: %w", textfile.WithoutPath(err))
		}
	}
	fenced, err := Fence(ctx, config, journalFiles...)
	if err != nil {
		return nil, fmt.Errorf("the data is back, but no replica will start until `verifierd restored` succeeds, with the same flags: %w", err)
	}
	_, err = config.Pool.Exec(ctx, "ANALYZE") // a dump holds no statistics
	return fenced, err
}

func isEmpty(ctx context.Context, pool *pgxpool.Pool) (empty bool, err error) {
	err = pool.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = ANY (current_schemas(false)) AND tablename <> '"+unfinished+"')").Scan(&empty)
	return empty, err
}
