package translog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
)

// endedSuffix marks, in the data directory, a name that must never sign again.
const endedSuffix = ".ended"

func (k *Key) fileName(prefix string) string {
	return prefix + url.PathEscape(strings.TrimPrefix(k.Name(), originPrefix))
}

func (k *Key) checkpointFile() string { return k.fileName(datadir.CheckpointPrefix) }

// readKeys returns every key that the log has had, oldest first.
func readKeys(ctx context.Context, config *Config) ([]*Key, error) {
	rows, _ := config.Pool.Query(ctx, "SELECT verifier_key FROM log_identity ORDER BY restores")
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*Key, error) {
		text, err := pgx.RowTo[string](row)
		if err != nil {
			return nil, err
		}
		return ParseKey(text)
	})
}

// checkDataDir refuses a directory that remembers only other logs. Either the
// database is the wrong one, or it has lost everything.
func checkDataDir(ctx context.Context, config *Config) error {
	// The files first: a replica that shares them may be beginning the log.
	files, err := os.ReadDir(string(config.DataDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	files = slices.DeleteFunc(files, func(file fs.DirEntry) bool { return !strings.HasPrefix(file.Name(), datadir.CheckpointPrefix) })
	keys, err := readKeys(ctx, config)
	if err != nil || len(files) == 0 {
		return err
	}
	for _, file := range files {
		if slices.ContainsFunc(keys, func(key *Key) bool { return key.checkpointFile() == strings.TrimSuffix(file.Name(), endedSuffix) }) {
			return nil
		}
	}
	return fmt.Errorf("the data directory belongs to another database, as %s shows: check --database-url, or give this database its own --data-dir",
		config.DataDir.Path(files[0].Name()))
}

// openGuard notes the log's former names in the data and state directories. If its
// present one was noted before, the database is an old copy, and the guard will say so.
func (k *Key) openGuard(ctx context.Context, config *Config) (*continuity.Guard, error) {
	keys, err := readKeys(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("reading the log's former names: %w", err)
	}
	var ended []string
	for _, former := range keys {
		if former.String() == k.String() {
			break
		}
		ended = append(ended, former.String())
		err := config.DataDir.Write(former.checkpointFile()+endedSuffix, k.String())
		if own := config.Continuity.StateDir; own != "" {
			err = errors.Join(err, own.Write(former.checkpointFile()+endedSuffix, k.String()))
		}
		if err != nil {
			config.Log.Warn("after a restart, this replica may not notice a database from before the last restore", "error", err)
		}
	}
	if _, err := os.Stat(config.DataDir.Path(k.checkpointFile() + endedSuffix)); err == nil {
		ended = append(ended, k.String())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, dir := range config.Continuity.StateDirs(config.DataDir) {
		if _, err := os.Stat(dir.Path(k.checkpointFile() + endedSuffix)); err == nil {
			ended = append(ended, k.String())
		}
	}
	return continuity.Open(continuity.Config{
		Options: config.Continuity,
		LogKey:  k.String(), EndedKeys: ended, DataDir: config.DataDir, File: k.fileName(datadir.MarksPrefix), Log: config.Log,
	})
}
