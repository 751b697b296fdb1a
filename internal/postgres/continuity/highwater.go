package continuity

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/datadir"
)

// A highWater is the copy of the marks in the state directory. Putting back an old copy of a data
// directory rolls back the embedded database and the marks beside it together, but not this file.
//
// It is overwritten in place after every commit, before any answer. That takes one write to the
// page cache, which survives the death of the process. Only a power cut needs it to be flushed.
type highWater struct {
	mu     sync.Mutex
	path   string // empty if no high-water mark is kept
	length int    // of the file, which each write must cover
	failed bool   // the last write failed, and a warning was logged
}

// StateDirs returns the state directories that may know more than the data directory does: its
// own, and the one that it last used if it has since been moved or copied to another path.
// Only its own is ever written, so a copy that is tried out cannot stop the original.
func (o Options) StateDirs(dataDir datadir.Dir) []datadir.Dir {
	if o.StateDir == "" {
		return nil
	}
	if former, err := dataDir.Read(datadir.LastStateDir); err == nil && former != string(o.StateDir) {
		return []datadir.Dir{o.StateDir, datadir.Dir(former)}
	}
	return []datadir.Dir{o.StateDir}
}

// openHighWater adds the high-water marks to those known. A state directory that cannot be used
// stops nothing, since the service must also run where there is no home directory.
func (g *Guard) openHighWater() {
	if g.StateDir == "" {
		return
	}
	for _, dir := range g.StateDirs(g.DataDir) {
		saved, err := readMarks(dir, g.File)
		if err != nil {
			g.Log.Warn("the high-water mark cannot be read, so a rollback of the data directory may go unnoticed", "error", err)
		}
		g.known.add(saved)
	}
	// Replacing the file whole also repairs a damaged one.
	text, err := json.Marshal(g.known)
	if err == nil {
		err = g.StateDir.Write(g.File, string(text))
	}
	if err == nil {
		err = g.DataDir.Write(datadir.LastStateDir, string(g.StateDir))
	}
	g.highWater.path = g.StateDir.Path(g.File)
	g.highWater.length = len(text)
	g.reportHighWater(err)
}

// readMarks returns no marks for a file that does not exist.
func readMarks(dir datadir.Dir, file string) (marks, error) {
	var saved marks
	text, err := dir.Read(file)
	if err == nil {
		err = json.Unmarshal([]byte(text), &saved)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading %s: %w", dir.Path(file), err)
	}
	return saved, nil
}

// raiseHighWater writes the marks that are known now.
func (g *Guard) raiseHighWater() {
	h := &g.highWater
	if h.path == "" {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	g.reportHighWater(h.overwrite(g.knownMarks()))
}

// overwrite pads with spaces, since a process could die between a write and a truncation.
func (h *highWater) overwrite(known marks) error {
	text, err := json.Marshal(known)
	if err != nil {
		return err
	}
	h.length = max(h.length, len(text))
	text = append(text, bytes.Repeat([]byte(" "), h.length-len(text))...)
	file, err := os.OpenFile(h.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// FlushHighWater puts the high-water mark on disk, so that it also survives a power cut.
func (g *Guard) FlushHighWater() {
	if g == nil || g.highWater.path == "" {
		return
	}
	// Without the lock, so that no verdict waits for this.
	file, err := os.Open(g.highWater.path)
	if err == nil {
		err = errors.Join(file.Sync(), file.Close())
	}
	if err != nil {
		g.highWater.mu.Lock()
		defer g.highWater.mu.Unlock()
		g.reportHighWater(err)
	}
}

// reportHighWater warns once for each run of failures.
func (g *Guard) reportHighWater(err error) {
	if err != nil && !g.highWater.failed {
		g.Log.Warn("the high-water mark cannot be written, so a rollback of the data directory may go unnoticed: set XDG_STATE_HOME to a writable directory", "error", err)
	}
	g.highWater.failed = err != nil
}
