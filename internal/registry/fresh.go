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

// sharedReads lets any number of callers of Fresh share one query at a time. A flood of them
// therefore cannot use up the connections that a revocation needs.
type sharedReads struct {
	mu      sync.Mutex
	next    *sharedRead // the read that new callers join; it has not begun yet
	running bool
}

type sharedRead struct {
	done     chan struct{}
	snapshot *Snapshot
	err      error
}

// Fresh returns a snapshot that includes every change that was answered before the call. It waits
// for the next read and never joins one that is under way, which could have missed a change. The
// caller must look at the snapshot's Stopped before it calls anything valid.
func (r *Registry) Fresh(ctx context.Context) (*Snapshot, error) {
	r.sharedReads.mu.Lock()
	if r.sharedReads.next == nil {
		r.sharedReads.next = &sharedRead{done: make(chan struct{})}
	}
	shared := r.sharedReads.next
	if !r.sharedReads.running {
		r.sharedReads.running = true
		go r.readWhileWanted()
	}
	r.sharedReads.mu.Unlock()
	select {
	case <-shared.done:
		return shared.snapshot, shared.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Registry) readWhileWanted() {
	for shared := r.sharedReads.begin(); shared != nil; shared = r.sharedReads.begin() {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		shared.snapshot, shared.err = r.readChecked(ctx)
		cancel()
		close(shared.done)
	}
}

// readChecked reads the registry and checks the database for lost commits. It takes one round trip
// if nothing has changed.
func (r *Registry) readChecked(ctx context.Context) (*Snapshot, error) {
	var (
		unchanged func() *Snapshot
		check     *continuity.Check
	)
	err := r.Guard.Transact(ctx, r.pool, func(tx *postgres.Tx, pending *continuity.Check) error {
		unchanged = r.queueTailCheck(tx)
		check = pending
		return nil
	})
	if err != nil {
		return nil, err
	}
	snapshot := unchanged()
	if snapshot == nil || snapshot.lacksRestrictions() {
		snapshot, err = r.catchUpAndReapply(ctx)
	}
	if err != nil || check.Err() == nil {
		return snapshot, err
	}
	stopped := *snapshot
	stopped.Stopped = check.Err()
	return &stopped, nil
}

// begin takes the read that callers are waiting for. If there is none, it returns
// nil, and the calling goroutine must end.
func (r *sharedReads) begin() *sharedRead {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared := r.next
	r.next = nil
	r.running = shared != nil
	return shared
}
