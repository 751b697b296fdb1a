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

// A highWater is the copy of the commit markers in the state directory. Putting back an old copy
// of a data directory rolls back both the embedded database and the markers beside it, but not
// this file.
//
// The file is overwritten in place after every commit, before any answer is sent. That costs one
// write to the page cache, which survives the death of the process. It needs to be flushed only to
// survive a power cut.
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

// openHighWater adds the markers in the state directories to the known ones. If a state directory
// cannot be used it only warns, because the service must also run where there is no home
// directory.
func (g *Guard) openHighWater() {
	if g.StateDir == "" {
		return
	}
	for _, dir := range g.StateDirs(g.DataDir) {
		saved, err := readMarkers(dir, g.File)
		if err != nil {
			g.Log.Warn("the high-water mark cannot be read, so a rollback of the data directory may go unnoticed", "error", err)
		}
		g.known.add(saved)
	}
	g.highWater.path = g.StateDir.Path(g.File)
	g.reportHighWater(g.replaceHighWater())
}

// replaceHighWater writes the file anew, which also repairs a damaged one, and
// notes in the data directory where it is.
func (g *Guard) replaceHighWater() error {
	text, err := json.Marshal(g.known)
	if err != nil {
		return err
	}
	g.highWater.length = len(text)
	if err := g.StateDir.Write(g.File, string(text)); err != nil {
		return err
	}
	return g.DataDir.Write(datadir.LastStateDir, string(g.StateDir))
}

// readMarkers reads a file of markers. A file that does not exist holds none.
func readMarkers(dir datadir.Dir, file string) (markers, error) {
	var saved markers
	text, err := dir.Read(file)
	if err == nil {
		err = json.Unmarshal([]byte(text), &saved)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading %s: %w", dir.Path(file), err)
	}
	return saved, nil
}

// raiseHighWater writes the known markers to the state directory, without flushing them.
func (g *Guard) raiseHighWater() {
	h := &g.highWater
	if h.path == "" {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	g.reportHighWater(h.overwrite(g.knownMarkers()))
}

// overwrite pads the text with spaces to the file's length. Truncating the file would be a second
// step, and the process could die between the two.
func (h *highWater) overwrite(known markers) error {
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
	// The flush runs without the lock, so that no verdict waits for it.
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
