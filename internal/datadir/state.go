package datadir

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
)

// StateDir returns the directory within the user's state directory that belongs to this data directory,
// which must exist. It is named for the data directory's path, so it outlives a rollback of the
// contents, and a copy at another path has one of its own.
func (d Dir) StateDir() (Dir, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) { // the XDG specification says to ignore a relative path
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("finding the state directory: %w", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	path, err := filepath.Abs(string(d))
	if err != nil {
		return "", fmt.Errorf("making the data directory's path absolute: %w", err)
	}
	path, err = filepath.EvalSymlinks(path)
	if err != nil {
		return "", fmt.Errorf("resolving the data directory's path: %w", err)
	}
	digest := sha256.Sum256([]byte(path))
	return Dir(filepath.Join(base, "verifierd", hex.EncodeToString(digest[:16]))), nil
}
