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

// unfinished names an empty table that exists from before the data is loaded until the restore
// fence is set.
const unfinished = "restore_unfinished"

// CheckFinished fails if a restore into the database is under way, or was cut short. A replica
// must not serve such a database.
func CheckFinished(ctx context.Context, db postgres.Querier) error {
	var found bool
	if err := db.QueryRow(ctx, "SELECT to_regclass('"+unfinished+"') IS NOT NULL").Scan(&found); err != nil {
		return fmt.Errorf("looking for an unfinished restore: %w", err)
	}
	if !found {
		return nil
	}
	return errors.New("a restore into this database has not finished: run `verifierd restore` again, or `verifierd restored` if the data is there")
}

// Source is a backup's directory.
type Source string

// Check fails if the directory is not a backup, or if the log key is neither in it nor at keyFile.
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

// Restore loads the backup into an empty database, and then calls Fence. It copies the backup's
// log key to config.KeyFile, unless that file exists.
func (s Source) Restore(ctx context.Context, config translog.Config, journalFiles ...string) (*Fenced, error) {
	empty, err := isEmpty(ctx, config.Pool)
	if err != nil {
		return nil, fmt.Errorf("checking that the database is empty: %w", err)
	}
	if !empty {
		return nil, errors.Join(errors.New("the database is not empty, and a restore replaces nothing: name a new data directory or database"), CheckFinished(ctx, config.Pool))
	}
	if _, err := config.Pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+unfinished+" ()"); err != nil {
		return nil, fmt.Errorf("noting that a restore has begun: %w", err)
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
