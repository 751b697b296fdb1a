// Package datadir names, reads and writes the files that a server keeps outside its database.
// Commands on the same machine also use them to find the server.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/verifierd/verifierd/internal/textfile"
)

// The files of a data directory.
const (
	// AdminToken holds the first admin token, if that was made at random.
	AdminToken = "admin-token"
	// URL holds the address of the server that started last, while it runs.
	URL = "url"
	// Certificate holds that server's TLS certificate, if it has one.
	Certificate = "served-certificate"
	// LogKey holds the private key that signs checkpoints, unless another file is named.
	LogKey = "log-key"
	// CheckpointPrefix, followed by a log's name, names the file with the last checkpoint that was
	// seen here.
	CheckpointPrefix = "checkpoint-"
	// MarksPrefix, followed by a log's name, names the file with the markers of the last commits
	// that were made from here.
	MarksPrefix = "marks-"
	// LastStateDir holds the path of the state directory that has this directory's high-water mark.
	LastStateDir = "last-state-dir"
	// Journal is the directory of registry events and erasures that a restore applies again.
	Journal = "journal"
)

// Dir is the path of a data directory.
type Dir string

// Default returns the directory to use when none is named.
func Default() (Dir, error) {
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return Dir(filepath.Join(base, "verifierd")), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("name a data directory with --data-dir: %w", err)
	}
	return Dir(filepath.Join(home, ".local", "share", "verifierd")), nil
}

// Path returns where a file of the directory is.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Read returns the text of a file, without the white space around it.
func (d Dir) Read(name string) (string, error) {
	text, err := textfile.Read(d.Path(name))
	return strings.TrimSpace(string(text)), err
}

// Write replaces a file with text that only its owner can read. The file
// is never seen half written, and is on disk when Write returns.
func (d Dir) Write(name, line string) error {
	return d.write(name, line, func(string) error { return nil })
}

func (d Dir) write(name, line string, beforeRename func(temporary string) error) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(d), "."+name+"-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // fails harmlessly after the rename
	_, err = file.WriteString(line + "\n")
	if err := errors.Join(err, file.Sync(), file.Close(), beforeRename(file.Name())); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), d.Path(name)); err != nil {
		return err
	}
	return d.Sync()
}

// Sync flushes the directory itself, so that files created or renamed in it survive a power cut.
func (d Dir) Sync() error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// WriteSecret is like Write, but first renames an existing file, which may be the only copy of
// another database's secret.
func (d Dir) WriteSecret(name, secret string) error {
	aside := d.Path(name + time.Now().UTC().Format(".20060102T150405.000000"))
	if err := os.Rename(d.Path(name), aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.Write(name, secret)
}
