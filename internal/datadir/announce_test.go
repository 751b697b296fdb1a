package datadir

import (
	"errors"
	"io/fs"
	"testing"
)

func TestOnlyALiveServerIsAnnounced(t *testing.T) {
	dir := Dir(t.TempDir())
	wantNone := func(when string) {
		t.Helper()
		if url, err := dir.Announced(); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s: got %q, %v", when, url, err)
		}
	}
	wantNone("before any start")
	if err := dir.Write(URL, "http://127.0.0.1:1"); err != nil {
		t.Fatal(err)
	}
	wantNone("with the file of a killed server")
	withdraw, err := dir.Announce("http://127.0.0.1:2")
	if err != nil {
		t.Fatal(err)
	}
	if url, err := dir.Announced(); url != "http://127.0.0.1:2" || err != nil {
		t.Fatalf("got %q, %v", url, err)
	}
	withdraw()
	wantNone("after it has stopped")
}
