package server

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/verifierd/verifierd/internal/postgres/clock"
	"github.com/verifierd/verifierd/internal/replaystore"
)

const (
	// memoryLimit is the Go runtime's soft limit. It makes the garbage collector work harder
	// before the process would pass 1 GiB.
	memoryLimit = 700 << 20
	// memoryPerEvent is added to the limit for each registry event, because the whole registry
	// stays in memory.
	memoryPerEvent = 1 << 10
	// forgedRowsInterval is the longest delay before a forged registry row raises the alarm.
	// The row itself is ignored from the start.
	forgedRowsInterval = 5 * time.Second
)

// everySecond returns a loop for inBackground that calls do once a second.
func everySecond(do func(context.Context)) func(context.Context) { return every(time.Second, do) }

func every(interval time.Duration, do func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				do(ctx)
			}
		}
	}
}

// evictStalled ends the transactions of replicas that stalled while they held the
// registry's lock.
func (r *Replica) evictStalled(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if err := r.API.Registry.EvictStalled(bounded); err != nil && ctx.Err() == nil {
		r.config.Log.Warn("could not end stalled transactions", "error", err)
	}
}

func (r *Replica) reportForgedRows(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, forgedRowsInterval)
	defer cancel()
	if err := r.API.Registry.ReportForgedRows(bounded); err != nil && ctx.Err() == nil {
		r.config.Log.Warn("could not look for forged registry rows", "error", err)
	}
}

func (r *Replica) updateClock(ctx context.Context) {
	if err := r.clock.Update(ctx); err != nil && ctx.Err() == nil {
		r.config.Log.Warn("could not compare this replica's clock with the database's", "error", err)
	}
}

// checkPruneFloor raises the alarm if the prune floor is in the future.
func (r *Replica) checkPruneFloor(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	floor, err := replaystore.Floor(bounded, r.pools[backgroundPool])
	// updateClock reports both a database that does not answer and a clock that is wrong.
	if err == nil && !r.clock.Latest().Disagree && time.Until(floor) > clock.Tolerance {
		r.config.Log.Error("the prune floor is in the future, so valid receipts are rejected as expired: "+
			"check the clocks, and then run `verifierd reset-clock`", "floor", floor)
	}
}

// limitMemory keeps the runtime's memory limit up to date, unless GOMEMLIMIT is set. The
// limit is process-wide, so call it only if the replica is alone in its process.
func (r *Replica) limitMemory() {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	set := func(context.Context) {
		debug.SetMemoryLimit(memoryLimit + memoryPerEvent*r.API.Registry.Cached().Version)
	}
	set(context.Background())
	r.inBackground(everySecond(set))
}
