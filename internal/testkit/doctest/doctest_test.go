package doctest_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/doctest"
)

func TestBlocksKeepTheirHeadings(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	text := "# One\n```sh\n# a comment\necho 1\n```\n## Two\n```text\n1\n```\n```sh\necho $WORD\n```\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	page := doctest.Read(t, path)
	if got := page.Code(t, "sh"); !slices.Equal(got, []string{"# a comment\necho 1\n", "echo $WORD\n"}) {
		t.Errorf("the blocks are %q", got)
	}
	if got := doctest.Shell(t, t.TempDir(), page.Under("Two").Code(t, "sh")[0], "WORD=two"); got != "two\n" {
		t.Errorf("the second block printed %q", got)
	}
}
