package journal

import (
	"bytes"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

func keysOf(logName string) rowauth.Keys {
	return rowauth.Keys{rowauth.Derive(ed25519.NewKeyFromSeed(make([]byte, 32)), logName)}
}

func newJournal(t testing.TB) *Journal { return New(datadir.Dir(t.TempDir()), keysOf("ours")) }

// sample returns events and erasures in turn, oldest first.
func sample(count int) (entries []Entry) {
	for i := range count {
		at := time.Unix(int64(i+1), 0).UTC()
		if i%2 == 0 {
			entries = append(entries, Entry{Event: &api.Event{ID: uuid.UUID{byte(i + 1)}, At: at, Action: api.KeyBarredAction, Reason: "é\n\"<>"}})
		} else {
			entries = append(entries, Entry{Erasure: &Erasure{Owner: "shop", At: at}})
		}
	}
	return entries
}

func written(t testing.TB, entries []Entry) []byte {
	j := newJournal(t)
	must.Do(j.Append(entries...))
	return must.Get(os.ReadFile(j.file))
}

func wantEntries(t *testing.T, got []Entry, err error, want []Entry) {
	t.Helper()
	if err != nil || !slices.EqualFunc(got, want, func(a, b Entry) bool { return reflect.DeepEqual(a, b) }) {
		t.Fatalf("got %d entries and error %v, want these %d: %v", len(got), err, len(want), want)
	}
}

func TestWritersThatShareADirectoryMerge(t *testing.T) {
	first, entries := newJournal(t), sample(20)
	var writers sync.WaitGroup
	for _, j := range []*Journal{first, first, New(first.dataDir, keysOf("ours"))} {
		writers.Go(func() {
			for _, entry := range slices.Backward(entries) {
				must.Do(j.Append(entry))
			}
		})
	}
	writers.Wait()
	for _, path := range []string{string(first.dataDir), first.dir(), first.file} {
		got, err := newJournal(t).Read(must.Get(Find([]string{path, path}))...)
		wantEntries(t, got, err, entries)
	}
}

func TestAFileThatIsCutAnywhereGivesItsWholeLines(t *testing.T) {
	entries := sample(3)
	text := written(t, entries)
	for cut := range len(text) {
		got, err := parse(text[:cut], keysOf("ours")[0])
		wantEntries(t, got, err, entries[:bytes.Count(text[:cut+1], []byte("\n"))])
	}
	got, err := parse(append(text, make([]byte, 100)...), keysOf("ours")[0])
	wantEntries(t, got, err, entries)
}

func TestAFileThatAnEditorSavedIsTheSame(t *testing.T) {
	entries := sample(3)
	text := "\uFEFF" + strings.ReplaceAll(string(written(t, entries)), "\n", "\r\n") + "\r\n"
	got, err := parse([]byte(text), keysOf("ours")[0])
	wantEntries(t, got, err, entries)
}

func TestABadLineIsNamed(t *testing.T) {
	lines := strings.SplitAfter(string(written(t, sample(3))), "\n")
	for _, c := range []struct{ name, text, logName, want string }{
		{"changed", lines[0] + strings.Replace(lines[1], "shop", "bank", 1), "ours", "line 2 was changed"},
		{"changed, without a line end", lines[0] + strings.TrimSpace(strings.Replace(lines[1], "shop", "bank", 1)), "ours", "line 2 was changed"},
		{"removed", lines[0] + lines[2], "ours", "line 2 was changed"},
		{"repeated", lines[0] + lines[0], "ours", "line 2 was changed"},
		{"torn in the middle", lines[0] + lines[1][:30] + lines[2], "ours", "line 2 is damaged"},
		{"not a journal", "vfd_token", "ours", "line 1 is damaged"},
		{"another database's", lines[0], "theirs", "line 1 was changed"},
	} {
		if _, err := parse([]byte(c.text), keysOf(c.logName)[0]); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}

func TestAWriterGoesOnAfterItsFileWasMovedAway(t *testing.T) {
	j, entries, moved := newJournal(t), sample(2), filepath.Join(t.TempDir(), "moved")
	must.Do(j.Append(entries[0]))
	must.Do(os.Rename(j.dir(), moved))
	must.Do(j.Append(entries[1]))
	got, err := j.Read(must.Get(Find([]string{moved}))...)
	wantEntries(t, got, err, entries)
}

func TestAPathWithoutAJournalIsAnError(t *testing.T) {
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing"), ""} {
		if files, err := Find([]string{path}); err == nil {
			t.Errorf("%q gave %v", path, files)
		}
	}
}

func FuzzParseGivesOnlyWhatWasWritten(f *testing.F) {
	entries := sample(4)
	f.Add(written(f, entries))
	f.Fuzz(func(t *testing.T, text []byte) {
		got, _ := parse(text, keysOf("ours")[0])
		wantEntries(t, got, nil, entries[:len(got)])
	})
}
