package server

import (
	"context"
	"os"
	"runtime/debug"
	"time"
)

const (
	// memoryLimit has the collector work harder, sooner than let the process pass 1 GiB.
	memoryLimit = 700 << 20
	// memoryPerEvent is added for the registry, which is held whole and is no garbage.
	memoryPerEvent = 1 << 10
	// forgedRowsInterval bounds how late the alarm for a forged registry row is. The row is ignored from the start.
	forgedRowsInterval = 5 * time.Second
)

// everySecond returns a loop for inBackground.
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

// limitMemory is for a replica that has the process to itself.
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
