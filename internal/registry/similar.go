package registry

import (
	"slices"
	"strings"
	"unicode"
)

// DeployerNames returns the names of the newest deployers, up to a limit, in alphabetical order.
func (s *Snapshot) DeployerNames(limit int) []string {
	newest := s.deployers[max(len(s.deployers)-limit, 0):]
	names := make([]string, len(newest))
	for i, first := range newest {
		names[i] = s.event(first).DeployerName()
	}
	slices.Sort(names)
	return names
}

// SimilarDeployers returns the deployers that someone who typed a name may have meant, closest
// in length first. Case, spaces and punctuation aside, their names contain it or are contained in it.
func (s *Snapshot) SimilarDeployers(typed string) []string {
	const minLength = 3 // A shorter name is part of too many others.
	wanted := lettersAndDigits(typed)
	similar := slices.DeleteFunc(s.DeployerNames(len(s.deployers)), func(name string) bool {
		other := lettersAndDigits(name)
		overlaps := min(len(wanted), len(other)) >= minLength && (strings.Contains(wanted, other) || strings.Contains(other, wanted))
		return other != wanted && !overlaps
	})
	distance := func(name string) int { return max(len(name)-len(typed), len(typed)-len(name)) }
	slices.SortStableFunc(similar, func(a, b string) int { return distance(a) - distance(b) })
	return similar
}

func lettersAndDigits(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}
