package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/verifierd/verifierd/internal/postgres"
)

const (
	binVariable = "VERIFIERD_POSTGRES_BIN"
	anyMajor    = 0
)

// installPatterns are where packages keep the server's programs off PATH.
var installPatterns = []string{
	"/usr/lib/postgresql/*/bin",         // Debian, Ubuntu
	"/usr/pgsql-*/bin",                  // RHEL
	"/usr/libexec/postgresql*",          // Alpine
	"/usr/lib64/pgsql/postgresql-*/bin", // Fedora's previous version
	"/opt/pgsql-*/bin",                  // Arch's previous version
	"/opt/homebrew/opt/postgresql*/bin", // Homebrew
	"/usr/local/opt/postgresql*/bin",
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
}

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// Program returns the path of a program such as pg_dump, from the installation
// that a new embedded server would use. It downloads nothing.
func Program(name string) (string, error) { return program(name, anyMajor) }

// Program returns the path of a program whose version matches this server's.
func (s *Server) Program(name string) (string, error) {
	major, err := clusterMajor(s.dataPath())
	if err != nil {
		return "", err
	}
	return program(name, major)
}

func program(name string, major int) (string, error) {
	user, err := defaultAccount()
	if err != nil {
		return "", err
	}
	dir, err := find(user, major)
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(dir, name))
}

func findOrDownload(ctx context.Context, user account, major int, log *slog.Logger) (string, error) {
	dir, missing := find(user, major)
	if missing == nil || os.Getenv(binVariable) != "" {
		return dir, missing
	}
	if err := download(ctx, major, log); err != nil {
		return "", fmt.Errorf("%w\nDownloading it failed: %w", missing, err)
	}
	return find(user, major)
}

// find returns the directory of the newest installation that the account can
// run, or of the given major version.
func find(user account, major int) (string, error) { return findAmong(candidates(), user, major) }

func findAmong(dirs []string, user account, major int) (string, error) {
	var best string
	var unusable strings.Builder
	bestMajor := postgres.OldestMajor - 1
	for _, dir := range dirs {
		found, err := programMajor(user, filepath.Join(dir, "postgres"))
		switch {
		case err != nil:
			fmt.Fprintf(&unusable, "\n  %s: %v", dir, err)
		case found > bestMajor && (major == anyMajor || major == found):
			best = dir
			bestMajor = found
		default:
			fmt.Fprintf(&unusable, "\n  %s: version %d", dir, found)
		}
	}
	if best != "" {
		return best, nil
	}
	wanted := fmt.Sprintf("%d or later", postgres.OldestMajor)
	if major != anyMajor {
		wanted = fmt.Sprintf("%d, which made this database,", major)
	}
	return "", fmt.Errorf("PostgreSQL %s was not found: install it, set %s to its bin directory, or give a database URL%s",
		wanted, binVariable, unusable.String())
}

func candidates() []string {
	if dir := os.Getenv(binVariable); dir != "" {
		dir, _ = filepath.Abs(dir)
		return []string{dir}
	}
	return installations()
}

// installations lists the bin directories on this machine, whatever binVariable says.
func installations() []string {
	var dirs []string
	if path, err := exec.LookPath("postgres"); err == nil {
		if path, err := filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	for _, pattern := range installPatterns {
		matches, _ := filepath.Glob(pattern)
		dirs = append(dirs, matches...)
	}
	return append(dirs, downloaded()...)
}

// programMajor runs one of PostgreSQL's programs to learn its major version.
func programMajor(user account, path string) (int, error) {
	output, err := user.command(path, "--version").CombinedOutput()
	if errors.Is(err, os.ErrPermission) && user.Credential != nil {
		return 0, fmt.Errorf("user %d, who stands in for root, cannot run it: %w", user.Uid, err)
	}
	if err != nil {
		return 0, explainFailureToRun(path, err, strings.TrimSpace(string(output)))
	}
	match := versionPattern.FindSubmatch(output)
	if match == nil {
		return 0, fmt.Errorf("its %s prints no version", filepath.Base(path))
	}
	return strconv.Atoi(string(match[1]))
}

// missingLibraryPattern matches how the dynamic loaders of glibc, musl and macOS name a library,
// or a version of one, that they cannot find.
var missingLibraryPattern = regexp.MustCompile("(?:loading shared libraries: |loading shared library |Library not loaded: |: version `)([^\\s:']+)")

func explainFailureToRun(path string, err error, output string) error {
	if match := missingLibraryPattern.FindStringSubmatch(output); match != nil {
		return fmt.Errorf("it needs the library %s, which this machine lacks: install that, or your system's own PostgreSQL package", match[1])
	}
	// The kernel reports a missing dynamic loader as if the program itself were missing.
	if _, statErr := os.Stat(path); statErr == nil && errors.Is(err, os.ErrNotExist) {
		return errors.New("it needs a dynamic loader that this machine lacks, such as glibc's on Alpine or NixOS: install your system's own PostgreSQL package")
	}
	return fmt.Errorf("%w %s", err, output)
}
