package registry

import (
	"context"
	"sync"
	"time"
)

// readTimeout bounds a shared read, and so how long a dead connection holds up the next.
const readTimeout = 5 * time.Second

// readings lets any number of callers use one connection, so that a flood of
// them cannot take the pool from a revocation.
type readings struct {
	mu      sync.Mutex
	next    *reading // not begun yet
	running bool
}

type reading struct {
	done     chan struct{}
	snapshot *Snapshot
	err      error
}

// Fresh returns a snapshot that has every change that was answered before the
// call. It never joins a read that is under way, which could have missed one.
func (r *Registry) Fresh(ctx context.Context) (*Snapshot, error) {
	r.readings.mu.Lock()
	if r.readings.next == nil {
		r.readings.next = &reading{done: make(chan struct{})}
	}
	shared := r.readings.next
	if !r.readings.running {
		r.readings.running = true
		go r.readWhileWanted()
	}
	r.readings.mu.Unlock()
	select {
	case <-shared.done:
		return shared.snapshot, shared.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Registry) readWhileWanted() {
	for shared := r.readings.begin(); shared != nil; shared = r.readings.begin() {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		shared.snapshot, shared.err = r.readMended(ctx)
		cancel()
		close(shared.done)
	}
}

func (r *readings) begin() (shared *reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared, r.next, r.running = r.next, nil, r.next != nil
	return shared
}
