package investigate

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

func randomSteps(random *rand.Rand, count int) (steps []*api.TraceStep) {
	events := []*receipt.Event{nil, {Type: receipt.EventInput}, {Type: receipt.EventToolCall}}
	for range count {
		steps = append(steps, &api.TraceStep{Deployer: fmt.Sprint(random.IntN(2)), Tool: fmt.Sprint(random.IntN(2)), Event: events[random.IntN(len(events))]})
	}
	return steps
}

// bestScore tries every alignment.
func bestScore(left, right []labelledStep) int32 {
	if len(left) == 0 || len(right) == 0 {
		return 0
	}
	return max(bestScore(left[1:], right), bestScore(left, right[1:]), bestScore(left[1:], right[1:])+pairScore(&left[0], &right[0]))
}

func TestAlignKeepsEveryStepInOrderAndScoresBest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		left, right := randomSteps(random, random.IntN(8)), randomSteps(random, random.IntN(8))
		numbers := map[[2]string]int32{}
		var gotLeft, gotRight []*api.TraceStep
		var score int32
		for _, pair := range align(left, right) {
			if pair.Left != nil {
				gotLeft = append(gotLeft, pair.Left)
			}
			if pair.Right != nil {
				gotRight = append(gotRight, pair.Right)
			}
			if pair.Left != nil && pair.Right != nil {
				if !reflect.DeepEqual(pair.Left.Event, pair.Right.Event) {
					t.Fatalf("paired %v with %v", pair.Left.Event, pair.Right.Event)
				}
				both := labelled([]*api.TraceStep{pair.Left, pair.Right}, numbers)
				score += pairScore(&both[0], &both[1])
			}
		}
		if !slices.Equal(gotLeft, left) || !slices.Equal(gotRight, right) {
			t.Fatal("a step was lost, repeated or moved")
		}
		if want := bestScore(labelled(left, numbers), labelled(right, numbers)); score != want {
			t.Fatalf("scored %d, and the best is %d", score, want)
		}
	}
}

func BenchmarkAlignAtTheLimit(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 1))
	left, right := randomSteps(random, api.MaxTraceSteps), randomSteps(random, api.MaxTraceSteps)
	b.ReportAllocs()
	for b.Loop() {
		align(left, right)
	}
}
