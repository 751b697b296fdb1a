package investigate

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// ShrinkBacktests makes a backtest read a few rows at a time, and report after each turn. It is
// for a test that does not run in parallel.
func ShrinkBacktests(t *testing.T) {
	ids, rows, bytes, interval := backtestIDs, backtestRows, backtestBytes, progressInterval
	backtestIDs, backtestRows, backtestBytes, progressInterval = 7, 3, 1, 0
	t.Cleanup(func() { backtestIDs, backtestRows, backtestBytes, progressInterval = ids, rows, bytes, interval })
}

func TestAPacerRestsInProportionToTheLoad(t *testing.T) {
	for load, wantTurns := range map[float64]float64{0: 1, busyLoad / 2: 10.5, busyLoad: 20, 1: 20} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			p := &pacer{turn: new(sync.Mutex), verifyingTime: func() time.Duration {
				return time.Duration(float64(time.Since(start)) * load * float64(runtime.GOMAXPROCS(0)))
			}}
			for range 10 {
				p.startTurn()
				for p.hasTimeLeft() {
					time.Sleep(time.Millisecond)
				}
				p.endTurn(t.Context())
			}
			if turns := float64(time.Since(start)) / float64(10*turnLength); turns < wantTurns-0.1 || turns > wantTurns+0.1 {
				t.Errorf("under a load of %v, a turn and its rest last %v turns, want %v", load, turns, wantTurns)
			}
		})
	}
}
