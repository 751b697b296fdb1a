package investigate

import (
	"slices"

	"github.com/verifierd/verifierd/api"
)

// align pairs the steps of two traces, keeping their order, so that as many pairs as possible
// have the same agent and tool. Only steps of the same type are paired. An extra step on one
// side therefore does not shift all later pairs. Every step appears exactly once in the
// result, with or without a partner.
//
// It uses Hirschberg's algorithm, whose time grows with the product of the lengths, and whose
// memory grows only with their sum.
func align(left, right []*api.TraceStep) []api.StepDifference {
	numbers := map[[2]string]int32{}
	return appendAligned(nil, labelled(left, numbers), labelled(right, numbers))
}

// A labelledStep is a step with its names replaced by numbers, because alignment compares them
// many times.
type labelledStep struct {
	step              *api.TraceStep
	kind, agent, tool int32
}

func labelled(steps []*api.TraceStep, numbers map[[2]string]int32) []labelledStep {
	number := func(first, second string) int32 {
		name := [2]string{first, second}
		if _, ok := numbers[name]; !ok {
			numbers[name] = int32(len(numbers))
		}
		return numbers[name]
	}
	result := make([]labelledStep, len(steps))
	for i, step := range steps {
		result[i] = labelledStep{step: step, agent: number(step.Deployer, step.SystemID), tool: number(step.Tool, ""), kind: -1}
		if step.Event != nil {
			result[i].kind = number(string(step.Event.Type), "")
		}
	}
	return result
}

// pairScore rates how well two steps match. It is zero if they cannot be paired.
func pairScore(left, right *labelledStep) int32 {
	if left.kind != right.kind {
		return 0
	}
	score := int32(1)
	if left.tool == right.tool {
		score += 2
	}
	if left.agent == right.agent {
		score += 4
	}
	return score
}

func appendAligned(pairs []api.StepDifference, left, right []labelledStep) []api.StepDifference {
	if len(left) == 0 {
		for _, r := range right {
			pairs = append(pairs, api.StepDifference{Right: r.step})
		}
		return pairs
	}
	if len(left) == 1 {
		return appendAlignedStep(pairs, &left[0], right)
	}
	// Cut the left side in half, and the right side where the two halves score most together.
	half := len(left) / 2
	before := prefixScores(left[:half], right)
	after := prefixScores(reversed(left[half:]), reversed(right))
	slices.Reverse(after)
	cut := 0
	for j := range before {
		if before[j]+after[j] > before[cut]+after[cut] {
			cut = j
		}
	}
	pairs = appendAligned(pairs, left[:half], right[:cut])
	return appendAligned(pairs, left[half:], right[cut:])
}

// appendAlignedStep aligns a single left step: it pairs it with the first best-scoring step on
// the right, and leaves the others unpaired.
func appendAlignedStep(pairs []api.StepDifference, left *labelledStep, right []labelledStep) []api.StepDifference {
	partner, best := -1, int32(0)
	for j := range right {
		if score := pairScore(left, &right[j]); score > best {
			partner, best = j, score
		}
	}
	if partner < 0 {
		pairs = append(pairs, api.StepDifference{Left: left.step})
	}
	for j, r := range right {
		pair := api.StepDifference{Right: r.step}
		if j == partner {
			pair.Left = left.step
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

// prefixScores returns, for each j, the score of the best alignment of left with right[:j].
func prefixScores(left, right []labelledStep) []int32 {
	scores := make([]int32, len(right)+1)
	for i := range left {
		diagonal := int32(0)
		for j := range right {
			above := scores[j+1]
			scores[j+1] = max(above, scores[j], diagonal+pairScore(&left[i], &right[j]))
			diagonal = above
		}
	}
	return scores
}

func reversed(steps []labelledStep) []labelledStep {
	steps = slices.Clone(steps)
	slices.Reverse(steps)
	return steps
}
