package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

// Find returns the journal files at some paths. Each path is a data directory, its journal
// directory, or one file. A path without a journal is an error, so that a mistyped path is not
// mistaken for a journal that had nothing to apply.
func Find(paths []string) ([]string, error) {
	var files []string
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("looking for a journal: %w", err)
		}
		if !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, err := filesIn(path)
		if err == nil && len(found) == 0 {
			found, err = filesIn(filepath.Join(path, datadir.Journal))
		}
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s holds no journal: name a replica's data directory, or a copy of the directory %q in it", path, datadir.Journal)
		}
		files = append(files, found...)
	}
	return files, nil
}

// filesIn lists the journal files in a directory, which need not exist. It skips hidden files,
// such as those that macOS adds to an archive.
func filesIn(dir string) ([]string, error) {
	listed, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("looking for a journal: %w", err)
	}
	var files []string
	for _, file := range listed {
		if name := file.Name(); strings.HasSuffix(name, fileSuffix) && !strings.HasPrefix(name, ".") {
			files = append(files, filepath.Join(dir, name))
		}
	}
	return files, nil
}

// Read merges this journal with other files of the same database. It returns
// each entry once, oldest first. After an error it still returns the entries
// that it could authenticate.
func (j *Journal) Read(others ...string) ([]Entry, error) {
	files, err := filesIn(j.dir())
	failures := []error{err}
	var entries []Entry
	seen := map[identity]bool{}
	for _, path := range append(files, others...) {
		found, err := readFile(path, j.key)
		failures = append(failures, err)
		for _, entry := range found {
			if id := entry.identity(); !seen[id] {
				seen[id] = true
				entries = append(entries, entry)
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.At().Compare(b.At()) })
	return entries, errors.Join(failures...)
}

// An identity is equal for two copies of one entry.
type identity struct {
	event     uuid.UUID
	receiptID receipt.Hash
	owner     string
	at        int64
}

func (e *Entry) identity() identity {
	if e.Event != nil {
		return identity{event: e.Event.ID}
	}
	return identity{receiptID: e.Erasure.ReceiptID, owner: e.Erasure.Owner, at: e.Erasure.At.UnixMicro()}
}

// Adopt appends the erasures among some entries that this journal lacks, so that it can stand in
// for the journals that they came from. Registry events reach it from the database.
func (j *Journal) Adopt(entries []Entry) error {
	own, err := j.Read()
	if err != nil {
		return err
	}
	held := map[identity]bool{}
	for _, entry := range own {
		held[entry.identity()] = true
	}
	return j.Append(slices.DeleteFunc(slices.Clone(entries), func(entry Entry) bool {
		return entry.Erasure == nil || held[entry.identity()]
	})...)
}

func readFile(path string, key rowauth.Key) ([]Entry, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading a journal: %w", err)
	}
	entries, err := parse(text, key)
	if err != nil {
		return entries, fmt.Errorf("the journal %s cannot be trusted: %w", path, err)
	}
	return entries, nil
}

// parse returns the entries before the first bad line. A crash can tear the last
// line, which then has no line end. Its change was never answered, so it is left out.
func parse(text []byte, key rowauth.Key) ([]Entry, error) {
	var (
		entries []Entry
		lastMAC receipt.Hash
		number  int
	)
	for raw := range bytes.Lines(bytes.TrimPrefix(text, []byte("\uFEFF"))) {
		number++
		if len(bytes.TrimSpace(raw)) == 0 {
			continue
		}
		var stored line
		if json.Unmarshal(raw, &stored) != nil {
			if isTorn(raw) {
				break
			}
			return entries, fmt.Errorf("line %d is damaged: use another copy, or delete that line and all after it", number)
		}
		if !key.Valid(stored.MAC[:], macKind, lastMAC[:], stored.Entry) {
			return entries, fmt.Errorf("line %d was changed, follows a missing line, or is from another database: use another copy, or delete that line and all after it", number)
		}
		var entry Entry
		if json.Unmarshal(stored.Entry, &entry) != nil || (entry.Event == nil) == (entry.Erasure == nil) {
			return entries, fmt.Errorf("line %d is of a kind that this version of verifierd does not know", number)
		}
		entries = append(entries, entry)
		lastMAC = stored.MAC
	}
	return entries, nil
}

// isTorn reports whether raw is the beginning of a line whose write was cut short. It may be
// followed by the zeros that a file system leaves in blocks that it never wrote.
func isTorn(raw []byte) bool {
	const start = `{"entry":`
	written, _, _ := bytes.Cut(raw, []byte{0})
	return !bytes.HasSuffix(raw, []byte("\n")) && strings.HasPrefix(start, string(written[:min(len(written), len(start))]))
}
