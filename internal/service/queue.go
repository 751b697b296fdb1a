package service

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
)

const (
	// maxQueued bounds the jobs that wait for a commit. A longer queue would only add latency.
	maxQueued = 1024
	// maxQueueTime is how long a job may wait. Older jobs, which pile up when the database
	// hangs, are refused without being sent to it.
	maxQueueTime = 5 * time.Second
	// maxGroupWeight bounds the bytes that one transaction writes, and therefore how long a
	// revocation can wait for it.
	maxGroupWeight = 4 << 20
	// minOverlapWeight is the least weight, about 32 typical requests, for which a second
	// transaction starts while one is in flight. For a smaller group, the extra transaction
	// costs more than the overlap saves.
	minOverlapWeight = 180 << 10
	// gatherTime is how long a group is left to fill under CPU contention, when fewer
	// transactions leave more CPU for verdicts.
	gatherTime = 20 * time.Millisecond
)

var (
	errOverloaded = errkind.Unavailable.Errorf("too many requests are waiting for the database: nothing was spent, so try again")
	errStopping   = errkind.Unavailable.Errorf("this replica is shutting down: nothing was spent, so try again")
)

// A job is the decisions of one call, which commit together and in order.
type job struct {
	ctx       context.Context
	caller    *auth.Principal
	decisions []*decision
	weight    int   // roughly the bytes that it writes
	refusal   error // why the last transaction left it out
	queued    time.Time
	done      chan error
}

// A queue collects jobs into groups, each of which commits in one transaction. A job that
// arrives at an idle queue is taken at once. Jobs that arrive while a transaction is in flight
// form the next group.
type queue struct {
	mu        sync.Mutex
	ready     *sync.Cond
	jobs      []*job
	weight    int // the total weight of jobs
	inFlight  int // groups that were taken and are not finished
	closed    bool
	contended func() bool
	timer     *time.Timer
}

func newQueue(contended func() bool) *queue {
	q := &queue{contended: contended}
	q.ready = sync.NewCond(&q.mu)
	q.timer = time.AfterFunc(math.MaxInt64, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.ready.Signal()
	})
	return q
}

// submit queues the decisions and waits for their outcome. It keeps waiting even if ctx ends,
// because the committer may still be using the decisions, and because their memory must stay
// counted against the caller until then.
func (q *queue) submit(ctx context.Context, caller *auth.Principal, decisions []*decision) error {
	j := &job{ctx: ctx, caller: caller, decisions: decisions, queued: time.Now(), done: make(chan error, 1)}
	for _, d := range decisions {
		j.weight += d.weight()
	}
	if err := q.put(j); err != nil {
		return err
	}
	return <-j.done
}

// weight estimates the bytes that committing the decision writes.
func (d *decision) weight() (bytes int) {
	_, bytes = measure(d.request.Bundle)
	if d.retain {
		for _, output := range d.request.Outputs {
			bytes += len(output.Content)
		}
	}
	return bytes
}

func (q *queue) put(j *job) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return errStopping
	case len(q.jobs) >= maxQueued:
		return errOverloaded
	}
	q.jobs = append(q.jobs, j)
	q.weight += j.weight
	if q.groupReady() {
		q.ready.Signal()
	}
	return nil
}

// groupReady reports whether to commit the waiting jobs now. If only gatherTime has yet to pass,
// it starts the timer. The caller must hold q.mu.
func (q *queue) groupReady() bool {
	if len(q.jobs) == 0 || q.inFlight > 0 && q.weight < minOverlapWeight {
		return false
	}
	left := gatherTime - time.Since(q.jobs[0].queued)
	if left <= 0 || q.weight >= maxGroupWeight || !q.contended() {
		return true
	}
	q.timer.Reset(left)
	return false
}

// finish must be called once for each group that take returned, after its transaction has
// ended.
func (q *queue) finish() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
}

// take waits for the next group and returns it. It returns nil once the queue is closed and
// empty.
func (q *queue) take() []*job {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.groupReady() && !q.closed {
		q.ready.Wait()
	}
	if len(q.jobs) == 0 {
		return nil
	}
	q.inFlight++
	if q.weight > maxGroupWeight {
		return q.takeTurn()
	}
	group := q.jobs
	q.jobs = nil
	q.weight = 0
	return group
}

// takeTurn takes a group from the front of the queue, and moves the remaining jobs of that
// group's callers to the back, so that no caller waits for another's whole backlog. Overdue
// jobs join the group from anywhere in the queue, because they will only be refused.
func (q *queue) takeTurn() (group []*job) {
	var (
		ahead, behind []*job
		served        = map[string]bool{}
		now           = time.Now()
		weight        int
		full          bool
	)
	for _, j := range q.jobs {
		overdue := now.Sub(j.queued) > maxQueueTime
		full = full || !overdue && len(served) > 0 && weight+j.weight > maxGroupWeight
		switch {
		case overdue:
			group = append(group, j)
			q.weight -= j.weight
		case !full:
			group = append(group, j)
			q.weight -= j.weight
			weight += j.weight
			served[j.caller.Name] = true
		case served[j.caller.Name]:
			behind = append(behind, j)
		default:
			ahead = append(ahead, j)
		}
	}
	q.jobs = slices.Concat(ahead, behind)
	return group
}

// Queued returns the number of jobs that wait for a committer.
func (s *Service) Queued() int {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return len(s.queue.jobs)
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.timer.Stop()
	q.ready.Broadcast()
}
