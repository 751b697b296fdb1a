package embedded

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
)

type entry struct {
	kind       byte
	name, text string
}

func archiveOf(t *testing.T, entries ...entry) []byte {
	t.Helper()
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for _, e := range entries {
		header, content := &tar.Header{Typeflag: e.kind, Name: e.name, Mode: 0o755, Linkname: e.text}, ""
		if e.kind == tar.TypeReg {
			header.Linkname, header.Size, content = "", int64(len(e.text)), e.text
		}
		check(t, w.WriteHeader(header))
		_, err := w.Write([]byte(content))
		check(t, err)
	}
	check(t, w.Close())
	check(t, zipped.Close())
	return archive.Bytes()
}

func swap[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

// bareMachine hides every installation, and pins an archive that handler serves.
func bareMachine(t *testing.T, pinned []byte, handler http.HandlerFunc) (cache string) {
	publisher := httptest.NewServer(handler)
	t.Cleanup(publisher.Close)
	cache = filepath.Join(publicDir(t), "cache")
	t.Setenv(binVariable, "")
	t.Setenv("PATH", "/nonexistent")
	swap(t, &installPatterns, nil)
	swap(t, &cacheDir, func() (string, error) { return cache, nil })
	swap(t, &builds, map[string]build{platform: {publisher.URL, fmt.Sprintf("%x", sha256.Sum256(pinned)), releaseMajor}})
	return cache
}

func TestDownloadsOnceWhereNothingIsInstalled(t *testing.T) {
	start(t, t.TempDir()) // so that there are programs to wrap
	real, err := Program("postgres")
	check(t, err)
	wrapper := func(name string) entry {
		script := fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\"\n", filepath.Join(filepath.Dir(real), name))
		return entry{tar.TypeReg, "pg/libexec/" + name, script}
	}
	archive := archiveOf(t, entry{tar.TypeDir, "pg/", ""}, wrapper("postgres"), wrapper("initdb"),
		entry{tar.TypeSymlink, "pg/bin/postgres", "../libexec/postgres"},
		entry{tar.TypeLink, "pg/bin/initdb", "pg/libexec/initdb"})
	var requests atomic.Int32
	bareMachine(t, archive, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write(archive)
	})
	defer syscall.Umask(syscall.Umask(0o077))

	dir := t.TempDir()
	for range 2 {
		server := start(t, dir)
		equal(t, query(t, server.URL(), "SELECT 'up'"), "up")
		check(t, server.Stop())
	}
	equal(t, requests.Load(), 1)
}

func TestFailedDownloadKeepsNothing(t *testing.T) {
	pinned := archiveOf(t, entry{tar.TypeReg, "pg/bin/postgres", "pinned"})
	other := archiveOf(t, entry{tar.TypeReg, "pg/bin/postgres", "other"})
	for want, handler := range map[string]http.HandlerFunc{
		"not the expected": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(other) },
		"404":              http.NotFound,
		"unexpected EOF": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(pinned)))
			_, _ = w.Write(pinned[:10])
		},
	} {
		t.Run(want, func(t *testing.T) {
			cache := bareMachine(t, pinned, handler)
			_, err := Start(t.Context(), t.TempDir(), quiet)
			fails(t, err, want)
			fails(t, err, "install it")
			left, err := os.ReadDir(cache)
			check(t, err)
			equal(t, len(left), 0)
		})
	}
}

func TestExtractStaysInItsDirectory(t *testing.T) {
	parent := t.TempDir()
	for name, entries := range map[string][]entry{
		"parent path":   {{tar.TypeReg, "../out", "x"}},
		"absolute path": {{tar.TypeReg, filepath.Join(parent, "out"), "x"}},
		"relative link": {{tar.TypeSymlink, "pg/up", "../.."}},
		"absolute link": {{tar.TypeSymlink, "pg/up", parent}},
		"chained links": {{tar.TypeSymlink, "pg/a", ".."}, {tar.TypeSymlink, "pg/a/b", ".."}, {tar.TypeReg, "b/out", "x"}},
		"pipe":          {{tar.TypeFifo, "pg/pipe", ""}},
		"empty":         {},
	} {
		dir, err := os.MkdirTemp(parent, "")
		check(t, err)
		if _, err := extract(bytes.NewReader(archiveOf(t, entries...)), dir); err == nil {
			t.Errorf("%s: accepted", name)
		}
		if _, err := os.Lstat(filepath.Join(parent, "out")); err == nil {
			t.Fatalf("%s: wrote outside", name)
		}
	}
}

func TestFindChoosesTheVersion(t *testing.T) {
	bareMachine(t, nil, http.NotFound)
	root := publicDir(t)
	installPatterns = []string{root + "/*"}
	for _, major := range []string{"14", "16", "18", "9"} {
		check(t, os.Mkdir(filepath.Join(root, major), 0o755))
		script := "#!/bin/sh\necho 'postgres (PostgreSQL) " + major + ".2'\n"
		check(t, os.WriteFile(filepath.Join(root, major, "postgres"), []byte(script), 0o755))
	}
	for major, want := range map[int]string{anyMajor: "18", 16: "16"} {
		path, err := program("postgres", major)
		check(t, err)
		equal(t, path, filepath.Join(root, want, "postgres"))
	}
	_, err := findOrDownload(t.Context(), account{}, 15, quiet)
	fails(t, err, "PostgreSQL 15, which made this database, was not found")

	t.Setenv(binVariable, filepath.Join(root, "14"))
	_, err = Program("postgres")
	fails(t, err, "version 14")
}
