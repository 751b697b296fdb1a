package replaystore

import (
	"context"
	"slices"
	"testing"
	"time"
)

// simulate returns the most steps' worth of rows that a table comes to in an hour.
// Each block of it holds one step's rows, and is free again as soon as it is swept.
func simulate(rowsPerSecond int64, lifetime time.Duration) int {
	const took = time.Millisecond
	var (
		p        pace
		expiries []time.Duration // zero for a free block
		written  int64
		at       int
	)
	for now := time.Second; now < time.Hour; {
		for ; written+stepRows <= rowsPerSecond*int64(now/time.Second); written += stepRows {
			if free := slices.Index(expiries, 0); free >= 0 {
				expiries[free] = now + lifetime
			} else {
				expiries = append(expiries, now+lifetime)
			}
		}
		step := Step{TablePages: int64(len(expiries)) * stepPages, written: written}
		if at--; at < 0 {
			at = len(expiries) - 1
		}
		if expiries[at] != 0 && expiries[at] < now {
			expiries[at], step.Deleted = 0, stepRows
		}
		now += took + p.pause(step, took, nil)
	}
	return len(expiries)
}

func TestTheTableLevelsOffNearItsLiveRows(t *testing.T) {
	for _, rate := range []int64{3000, 24_000, 60_000} {
		for _, lifetime := range []time.Duration{20 * time.Second, 5 * time.Minute} {
			live := float64(rate) * lifetime.Seconds() / stepRows
			if size := float64(simulate(rate, lifetime)); size > 1.5*live {
				t.Errorf("%d rows a second that live %s take %.1f times the room of the live ones", rate, lifetime, size/live)
			}
		}
	}
}

func TestAStepWithoutACountDoesNotStartAFullSpeedPass(t *testing.T) {
	quiet := Step{TablePages: 320, written: 1_000_000}
	for name, err := range map[string]error{"the step failed": context.DeadlineExceeded, "another replica was sweeping": nil} {
		p := pace{written: quiet.written}
		if got := p.pause(Step{}, time.Millisecond, err); got != idlePause {
			t.Errorf("%s: the pause is %s", name, got)
		}
		if got := p.pause(quiet, time.Millisecond, nil); got != idlePause {
			t.Errorf("%s: nothing was inserted, but the next pause is %s", name, got)
		}
	}
}

func TestASweepHurriesOnlyWhileThereIsWork(t *testing.T) {
	var p pace
	for i, row := range []struct {
		step Step
		want time.Duration
	}{
		{Step{TablePages: 320}, idlePause},
		{Step{TablePages: 320, Deleted: stepRows}, restFactor * time.Millisecond},
		{Step{TablePages: 320, written: stepRows / 2}, restFactor * time.Millisecond},
		{Step{TablePages: 320}, idlePause},
		{Step{TablePages: 5999 * stepPages}, sweepTime / 6000},
	} {
		if got := p.pause(row.step, time.Millisecond, nil); got != row.want {
			t.Errorf("step %d is followed by %s, want %s", i, got, row.want)
		}
	}
}
