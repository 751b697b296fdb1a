package main

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/verifierd/verifierd/bench/workload"
)

// A ceiling adds up runs of nothing but crypto/ed25519.Verify.
type ceiling struct {
	requests int
	elapsed  time.Duration
}

func (c *ceiling) rate() float64 { return float64(c.requests) / c.elapsed.Seconds() }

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
	c.requests, c.elapsed = c.requests+int(done.Load()), c.elapsed+time.Since(start)
}
