package doctest_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```.*?^```")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	headingLine = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestRelativeLinksResolve(t *testing.T) {
	const root = "../../.."
	var checked int
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/README.md", "testdata/*/README.md"} {
		pages, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, page := range pages {
			path := filepath.Join(root, page)
			for _, link := range linkTarget.FindAllStringSubmatch(prose(t, path), -1) {
				if strings.Contains(link[1], "://") {
					continue
				}
				checked++
				file, anchor, _ := strings.Cut(link[1], "#")
				target := path
				if file != "" {
					target = filepath.Join(filepath.Dir(path), file)
				}
				if _, err := os.Stat(target); err != nil {
					t.Errorf("%s links to %s, which does not exist", page, link[1])
				} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
					t.Errorf("%s links to %s, but that page has no such heading", page, link[1])
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no links were found")
	}
}

// prose returns a Markdown page without its fenced blocks, whose comments look like headings.
func prose(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return fencedBlock.ReplaceAllString(string(text), "")
}

// anchors returns the anchors that GitHub gives to a page's headings.
func anchors(t *testing.T, path string) []string {
	t.Helper()
	var found []string
	for _, heading := range headingLine.FindAllStringSubmatch(prose(t, path), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(words, " ", "-"))
	}
	return found
}
