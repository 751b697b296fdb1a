package client_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestATokenFileIsFollowedAsItRotates(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%q", r.Header.Get("Authorization")) }))
	defer echo.Close()
	dir := t.TempDir()
	path := filepath.Join(dir, "token")
	// Kubernetes writes a new file, and then swaps a link.
	project := func(token string) {
		must.Do(os.WriteFile(filepath.Join(dir, token), []byte("\uFEFF"+token+"\r\n"), 0o600))
		must.Do(os.Symlink(token, path+".new"))
		must.Do(os.Rename(path+".new", path))
	}
	if _, err := client.NewWithTokenFile(echo.URL, path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without a file, got %v", err)
	}
	project("first")
	c := must.Get(client.NewWithTokenFile(echo.URL, path, client.WithAttempts(1)))
	await := func(want string, wantErr error) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			got, err := client.Get[string](t.Context(), c, "/", nil)
			if got == want && errors.Is(err, wantErr) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("got %q, %v, want %q, %v", got, err, want, wantErr)
			}
		}
	}
	await("Bearer first", nil)
	project("second")
	await("Bearer second", nil)
	must.Do(os.Remove(path))
	await("", fs.ErrNotExist)
}
