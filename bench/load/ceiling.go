package main

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/verifierd/verifierd/bench/workload"
)

// A ceiling is the rate of the fastest of several runs of nothing but crypto/ed25519.Verify.
type ceiling struct{ best float64 }

func (c *ceiling) rate() float64 { return c.best }

// run keeps this many cores checking the requests' signatures for a while.
func (c *ceiling) run(signatures [][]workload.Signature, cores int, duration time.Duration) {
	var (
		done     atomic.Int64
		checkers sync.WaitGroup
	)
	start := time.Now()
	for range cores {
		checkers.Go(func() {
			for time.Since(start) < duration {
				workload.Stdlib(signatures[int(done.Add(1))%len(signatures)])
			}
		})
	}
	checkers.Wait()
	c.best = max(c.best, float64(done.Load())/time.Since(start).Seconds())
}
