package guard

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// checkTarget returns an error unless every server would read the target's path as the same
// segments. The guard forwards a target as it is spelt, so a path that the upstream resolves
// or decodes into other segments could leave the route that it was verified under.
func checkTarget(target string) error {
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

// A pathPattern is an exact path, or a prefix followed by "*".
type pathPattern string

func parsePattern(text string) (pathPattern, error) {
	literal, _ := pathPattern(text).split()
	// Without escapes, a configured path has one spelling, and overlaps can be seen.
	if strings.ContainsAny(literal, "*?%{}") {
		return "", errors.New("a path must have no query, escape or parameter, and may have * only as its last segment")
	}
	return pathPattern(text), checkTarget(literal)
}

// split returns the pattern without its wildcard, and whether it had one.
func (p pathPattern) split() (literal string, hasWildcard bool) {
	if strings.HasSuffix(string(p), "/*") {
		return string(p[:len(p)-1]), true
	}
	return string(p), false
}

func (p pathPattern) matches(path string) bool {
	literal, hasWildcard := p.split()
	if hasWildcard {
		return len(path) > len(literal) && strings.HasPrefix(path, literal)
	}
	return path == literal
}

// overlaps reports whether one path could match both patterns at a server that ignores case
// and a final slash, as many do.
func (p pathPattern) overlaps(other pathPattern) bool {
	a, b := p.folded(), other.folded()
	return a == b || a.matches(string(b)) || b.matches(string(a))
}

func (p pathPattern) folded() pathPattern {
	return pathPattern(strings.TrimSuffix(strings.ToLower(string(p)), "/"))
}
