// Package httppath decides which paths are safe to route by, and matches them with patterns.
// The guard shares it with the proxy that calls guards.
package httppath

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// CheckTarget returns an error unless every server would read the target's path as the same
// segments. The guard forwards a target as it is spelt, so a path that the upstream resolves
// or decodes into other segments could leave the route that it was verified under.
func CheckTarget(target string) error {
	isUnsafe := func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }
	if !strings.HasPrefix(target, "/") || strings.ContainsFunc(target, isUnsafe) {
		return errors.New("the target must be a percent-encoded path with an optional query")
	}
	path, _, _ := strings.Cut(target, "?")
	if strings.Contains(path, "//") {
		return errors.New("the path has an empty segment")
	}
	for segment := range strings.SplitSeq(path, "/") {
		decoded, err := url.PathUnescape(segment)
		if err != nil || !utf8.ValidString(decoded) {
			return errors.New("the path is not percent-encoded UTF-8")
		}
		// Some servers take a full-width dot or slash for the ASCII one.
		decoded = norm.NFKC.String(decoded)
		if strings.ContainsAny(decoded, `/\;%?#`) || strings.ContainsFunc(decoded, unicode.IsControl) {
			return errors.New(`a segment of the path holds a control character or one of / \ ; % ? #`)
		}
		if decoded != "" && strings.Trim(decoded, ". ") == "" {
			return errors.New("the path has a segment of only dots or spaces")
		}
	}
	return nil
}

// A Pattern is an exact path, or a prefix followed by "*".
type Pattern string

// ParsePattern reads a path, which may end in "/*" to match every path below it.
func ParsePattern(text string) (Pattern, error) {
	literal := Pattern(text).literal()
	// Without escapes, a configured path has one spelling, and overlaps can be seen.
	if strings.ContainsAny(literal, "*?%{}") {
		return "", errors.New("a path must have no query, escape or parameter, and may have * only as its last segment")
	}
	return Pattern(text), CheckTarget(literal)
}

// literal returns the pattern without its wildcard.
func (p Pattern) literal() string {
	if p.HasWildcard() {
		return string(p[:len(p)-1])
	}
	return string(p)
}

// HasWildcard reports whether the pattern matches more than one path.
func (p Pattern) HasWildcard() bool { return strings.HasSuffix(string(p), "/*") }

// Matches compares the pattern byte for byte with a path that has passed [CheckTarget].
func (p Pattern) Matches(path string) bool {
	literal := p.literal()
	if p.HasWildcard() {
		return len(path) > len(literal) && strings.HasPrefix(path, literal)
	}
	return path == literal
}

// Overlaps reports whether one path could match both patterns at a server that ignores case
// and a final slash, as many do.
func (p Pattern) Overlaps(other Pattern) bool {
	a, b := p.folded(), other.folded()
	return a == b || a.Matches(string(b)) || b.Matches(string(a))
}

func (p Pattern) folded() Pattern {
	return Pattern(strings.TrimSuffix(strings.ToLower(string(p)), "/"))
}
