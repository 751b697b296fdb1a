package admission

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

const (
	// computeSlice is how much computing goes on between two looks at the network.
	computeSlice = 2 * time.Millisecond
	// crowd is enough waiting steps to keep the cores busy through a commit.
	crowd = 32
)

// Cores lets only so much computing go on at once, with callers taking turns.
// Without it, a commit or a revocation would wait behind every request that has arrived.
type Cores struct {
	budget   *budget
	computed *atomic.Int64 // nanoseconds, since the last look
}

// NewCores returns count cores.
func NewCores(count int) Cores {
	b := newBudget(int64(count), math.MaxInt64)
	b.brief = true
	return Cores{b, new(atomic.Int64)}
}

// Crowded reports whether so much is waiting that the cores limit the replica.
func (c Cores) Crowded() bool { return c.budget.wanted.Load() >= crowd }

// Run calls compute, which must not block, in the caller's turn. It waits
// without a limit, since the gate has bounded the work ahead of it.
func (c Cores) Run(caller string, compute func()) {
	c.budget.take(context.Background(), caller, 1, math.MaxInt64)
	defer c.budget.give(caller, 1)
	if computed := c.computed.Load(); computed > int64(computeSlice) && c.computed.CompareAndSwap(computed, 0) {
		yieldToNetwork()
	}
	start := time.Now()
	compute()
	c.computed.Add(int64(time.Since(start)))
}
