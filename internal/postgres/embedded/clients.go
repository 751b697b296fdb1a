package embedded

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
)

// OldestClient returns the path of a client program, such as pg_dump, in the oldest version that
// is at least the given major version.
func OldestClient(name string, major int) (string, error) {
	paths := clients(name)
	for _, found := range slices.Sorted(maps.Keys(paths)) {
		if found >= major {
			return paths[found], nil
		}
	}
	return "", fmt.Errorf("%s %d or later was not found: install PostgreSQL's client programs, and put them on PATH", name, major)
}

// NewestClient returns the path of a client program, such as pg_restore, in its newest version.
func NewestClient(name string) (string, error) {
	paths := clients(name)
	if len(paths) == 0 {
		return "", fmt.Errorf("%s was not found: install PostgreSQL's client programs, and put them on PATH", name)
	}
	return paths[slices.Max(slices.Collect(maps.Keys(paths)))], nil
}

// clients returns the paths of a client program by major version. It also finds installations
// that have no server.
func clients(name string) map[int]string {
	dirs := candidates()
	if path, err := exec.LookPath(name); err == nil {
		dirs = append(dirs, filepath.Dir(path))
	}
	paths := make(map[int]string)
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		if major, err := programMajor(account{}, path); err == nil && paths[major] == "" {
			paths[major] = path
		}
	}
	return paths
}
