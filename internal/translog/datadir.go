package translog

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
)

// endedSuffix ends the name of a file which says that a restore replaced one of the log's names.
// Nothing may be signed under that name again.
const endedSuffix = ".ended"

func (k *Key) fileName(prefix string) string {
	return prefix + url.PathEscape(strings.TrimPrefix(k.Name(), originPrefix))
}

func (k *Key) checkpointFile() string { return k.fileName(datadir.CheckpointPrefix) }

// checkpointFiles lists the files that show which logs a data directory has served.
func checkpointFiles(dir datadir.Dir) ([]fs.DirEntry, error) {
	files, err := os.ReadDir(string(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the data directory: %w", err)
	}
	return slices.DeleteFunc(files, func(file fs.DirEntry) bool { return !strings.HasPrefix(file.Name(), datadir.CheckpointPrefix) }), nil
}

// checkDataDir refuses a directory whose checkpoint files are all from other logs.
// Either the database is the wrong one, or it has lost everything.
func checkDataDir(dir datadir.Dir, files []fs.DirEntry, keys []*Key) error {
	if len(files) == 0 {
		return nil
	}
	for _, file := range files {
		if slices.ContainsFunc(keys, func(key *Key) bool { return key.checkpointFile() == strings.TrimSuffix(file.Name(), endedSuffix) }) {
			return nil
		}
	}
	return fmt.Errorf("the data directory belongs to another database, as %s shows: check --database-url, or give this database its own --data-dir",
		dir.Path(files[0].Name()))
}

// openGuard notes in the data and state directories that the log's former names have
// ended, and opens the guard. If the current name was noted earlier, the database is a
// copy from before a restore, and the guard will stop verdicts.
func (k *Key) openGuard(config *Config, formerKeys []*Key) (*continuity.Guard, error) {
	var ended []string
	for _, former := range formerKeys {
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
