package admission

import (
	"context"
	"math"
)

// Cores lets only so much computing go on at once, with callers taking turns.
// Without it, a commit or a revocation would wait a time slice for every large request.
type Cores struct{ budget *budget }

// NewCores returns count cores.
func NewCores(count int) Cores {
	b := newBudget(int64(count), math.MaxInt64)
	b.brief = true
	return Cores{b}
}

// Run calls compute, which must not block, in the caller's turn. It waits
// without a limit, since the gate has bounded the work ahead of it.
func (c Cores) Run(caller string, compute func()) {
	c.budget.take(context.Background(), caller, 1, math.MaxInt64)
	defer c.budget.give(caller, 1)
	compute()
}
