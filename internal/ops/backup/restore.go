package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/clock"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/translog"
)

// unfinished names an empty table that exists from before the data is loaded until the restore
// fence is set.
const unfinished = "restore_unfinished"

// CheckFinished fails if a restore into the database is under way, or was cut short. A replica
// must not serve such a database.
func CheckFinished(ctx context.Context, db postgres.Querier) error {
	found, err := isUnfinished(ctx, db)
	if err != nil || !found {
		return err
	}
	return errors.New("a restore into this database has not finished: run `verifierd restore` again, or `verifierd restored` if the data is there")
}

func isUnfinished(ctx context.Context, db postgres.Querier) (found bool, err error) {
	if err := db.QueryRow(ctx, "SELECT to_regclass('"+unfinished+"') IS NOT NULL").Scan(&found); err != nil {
		return false, fmt.Errorf("looking for an unfinished restore: %w", err)
	}
	return found, nil
}

// ErrNotLoaded is wrapped by the errors of a Restore that left none of the backup's data in the
// database.
var ErrNotLoaded = errors.New("the backup was not loaded")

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

// Restore loads the backup into an empty database, or one that holds only an unfinished restore,
// and then calls Fence. It copies the backup's log key to config.KeyFile, unless that file exists.
func (s Source) Restore(ctx context.Context, config translog.Config, journalFiles ...string) (*Fenced, error) {
	if err := s.load(ctx, config.Pool); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotLoaded, err)
	}
	if from := s.keyOr(config.KeyFile); from != config.KeyFile {
		if err := copyKey(from, config.KeyFile); err != nil {
			return nil, fmt.Errorf("copying the backup's log key to --log-key-file: %w", textfile.WithoutPath(err))
		}
	}
	fenced, err := Fence(ctx, config, journalFiles...)
	if err != nil {
		return nil, fmt.Errorf("the data is back, but no replica will start until this command or `verifierd restored` succeeds: %w", err)
	}
	_, err = config.Pool.Exec(ctx, "ANALYZE") // a dump holds no statistics
	return fenced, err
}

func (s Source) load(ctx context.Context, pool *pgxpool.Pool) error {
	// Fence checks this too, but only after a load that may take hours.
	if _, err := clock.Agreed(ctx, pool, time.Now); err != nil {
		return err
	}
	if err := makeEmpty(ctx, pool); err != nil {
		return err
	}
	plan, err := planLoad(ctx, pool, s.path(dumpFile))
	if err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+unfinished+" ()"); err != nil {
		return fmt.Errorf("noting that a restore has begun: %w", err)
	}
	if err := plan.load(ctx, pool); err != nil {
		return err
	}
	// The tables that a newer release added were left out, so no release may use what was loaded.
	if err := postgres.RefuseNewer(ctx, pool); err != nil {
		return errors.Join(err, makeEmpty(ctx, pool))
	}
	return nil
}

// makeEmpty drops what an unfinished restore loaded, which no replica can have served. It fails,
// and drops nothing, if the database has any other table.
func makeEmpty(ctx context.Context, pool *pgxpool.Pool) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		found, err := isUnfinished(ctx, tx)
		if err != nil {
			return err
		}
		if found {
			// Taking the lock fails if another process has finished the restore in the meantime.
			statements := "LOCK TABLE " + unfinished
			for _, kind := range []string{"TABLE", "SEQUENCE", "FUNCTION"} {
				statements += "; DROP " + kind + " IF EXISTS " + strings.Join(ownObjects[kind], ", ")
			}
			if _, err := tx.Exec(ctx, statements); err != nil {
				return fmt.Errorf("dropping what an unfinished restore loaded: %w", err)
			}
		}
		var empty bool
		err = tx.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = ANY (current_schemas(false)) AND tablename <> '"+unfinished+"')").Scan(&empty)
		if err != nil {
			return fmt.Errorf("checking that the database is empty: %w", err)
		}
		if !empty {
			return errors.New("the database is not empty, and a restore replaces nothing: name a new data directory or database")
		}
		return nil
	})
}
