package audit

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestTheSorterLosesNothingAcrossRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, err := newSorter(rapid.IntRange(1, 9).Draw(t, "run length"))
		if err != nil {
			t.Fatal(err)
		}
		defer s.file.Close()
		var want, got []tally
		for _, n := range rapid.SliceOfN(rapid.Byte(), 0, 60).Draw(t, "tallies") {
			want = append(want, tally{kind: n / 64, key: [16]byte{15: n / 16}, member: [16]byte{n / 4}, verdict: [16]byte{15: n}, limit: int64(n) << 40})
			if err := s.add(want[len(want)-1]); err != nil {
				t.Fatal(err)
			}
		}
		slices.SortFunc(want, func(a, b tally) int { return cmp.Compare(a.limit, b.limit) })
		err = s.each(func(next tally) error {
			got = append(got, next)
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v: %v", got, want, err)
		}
	})
}
