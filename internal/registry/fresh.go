package registry

import (
	"context"
	"sync"
	"time"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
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
		shared.snapshot, shared.err = r.readChecked(ctx)
		cancel()
		close(shared.done)
	}
}

// readChecked takes one round trip if nothing has changed.
func (r *Registry) readChecked(ctx context.Context) (*Snapshot, error) {
	var (
		unchanged  func() *Snapshot
		continuous *continuity.Check
	)
	err := r.Guard.Transact(ctx, r.pool, func(tx *postgres.Tx, check *continuity.Check) error {
		unchanged = r.queueTailCheck(tx)
		continuous = check
		return nil
	})
	if err != nil {
		return nil, err
	}
	snapshot := unchanged()
	if snapshot == nil || len(snapshot.owed) > 0 {
		snapshot, err = r.readMended(ctx)
	}
	if err != nil || continuous.Err() == nil {
		return snapshot, err
	}
	stopped := *snapshot
	stopped.Stopped = continuous.Err()
	return &stopped, nil
}

func (r *readings) begin() (shared *reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared, r.next, r.running = r.next, nil, r.next != nil
	return shared
}
