package investigate

import (
	"bytes"
	"maps"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// An excerpt has up to contextRunes characters on each side of its differing part, and up to
// edgeRunes from each end of that part.
const (
	contextRunes = 30
	edgeRunes    = 80
)

// argumentDifferences lists the arguments that are known to differ between two calls, by name.
func argumentDifferences(left, right *receipt.Event) (differences []api.ArgumentDifference) {
	leftArguments, rightArguments := canonicalArguments(left), canonicalArguments(right)
	names := slices.AppendSeq(slices.Collect(maps.Keys(leftArguments)), maps.Keys(rightArguments))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		l, r := leftArguments[name], rightArguments[name]
		if bytes.Equal(l, r) || l != nil && r != nil && (isHashed(l) || isHashed(r)) {
			continue
		}
		differences = append(differences, api.ArgumentDifference{Name: name, Left: excerpt(string(l), string(r)), Right: excerpt(string(r), string(l))})
	}
	return differences
}

// excerpt returns the part of value that lies between the start and the end that it shares with
// other. It returns nil for an empty value.
func excerpt(value, other string) *api.Excerpt {
	if value == "" {
		return nil
	}
	own, others := []rune(value), []rune(other)
	shared := min(len(own), len(others))
	start := 0
	for start < shared && own[start] == others[start] {
		start++
	}
	tail := 0
	for start+tail < shared && own[len(own)-1-tail] == others[len(others)-1-tail] {
		tail++
	}
	end := len(own) - tail
	return &api.Excerpt{
		Before:    elide(own[:start], 0, contextRunes),
		Differing: elide(own[start:end], edgeRunes, edgeRunes),
		After:     elide(own[end:], contextRunes, 0),
	}
}

// elide keeps the first head and the last tail characters of a text.
func elide(text []rune, head, tail int) string {
	if len(text) <= head+tail {
		return string(text)
	}
	return string(text[:head]) + "…" + string(text[len(text)-tail:])
}
