package httppath

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// wantStableSegments fails if a server that decodes twice, takes a backslash for a slash and
// resolves dots would find other segments in an allowed path.
func wantStableSegments(t interface{ Fatalf(string, ...any) }, target string) {
	if CheckTarget(target) != nil {
		return
	}
	sent, _, _ := strings.Cut(target, "?")
	once, _ := url.PathUnescape(sent)
	twice, _ := url.PathUnescape(once)
	read := strings.ReplaceAll(twice, `\`, "/")
	if strings.Count(read, "/") != strings.Count(sent, "/") || strings.TrimSuffix(path.Clean(read), "/") != strings.TrimSuffix(read, "/") {
		t.Fatalf("%q is allowed, and can be read as %q", target, path.Clean(read))
	}
}

func TestAnAllowedPathHasOneReading(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"/", "a", ".", "..", "%2e", "%2F", "%5c", `\`, "%25", "2e", "?", "%"})
	rapid.Check(t, func(t *rapid.T) {
		wantStableSegments(t, "/"+strings.Join(rapid.SliceOfN(pieces, 0, 6).Draw(t, "pieces"), ""))
	})
}

func FuzzTarget(f *testing.F) {
	f.Add("/orders/7%20a/?x=../")
	f.Fuzz(func(t *testing.T, target string) { wantStableSegments(t, target) })
}
