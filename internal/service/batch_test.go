package service

import (
	"testing"

	"github.com/verifierd/verifierd/internal/auth"
)

func TestAPanicFailsOnlyItsOwnLine(t *testing.T) {
	s := &Service{cpu: newCPUSlots(1)}
	results := make([]LineResult, 5)
	s.inParallel(t.Context(), &auth.Principal{Name: "billing"}, "judge", results, func(i int) LineResult {
		if i == 2 {
			panic("a bug")
		}
		return LineResult{Answer: Answer{Accepted: true}}
	})
	for i, result := range results {
		if panicked := i == 2; (result.Err != nil) != panicked || result.Accepted == panicked {
			t.Errorf("line %d: %+v", i, result)
		}
	}
}
