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
	// maxQueued bounds the jobs that wait for a commit. Past it, waiting would only add latency.
	maxQueued = 1024
	// maxQueueTime turns away, unsent, the jobs that piled up behind a database that hangs.
	maxQueueTime = 5 * time.Second
	// maxGroupWeight bounds a transaction, and so how long a revocation waits for one.
	maxGroupWeight = 4 << 20
	// overtakingWeight, about 32 usual requests, is worth a transaction beside one that is in flight.
	// Smaller groups would spend more on their transactions than the overlap saves.
	overtakingWeight = 180 << 10
	// gatherTime is how long a group fills while the cores are crowded, when fewer transactions mean more verdicts.
	gatherTime = 20 * time.Millisecond
)

var (
	errOverloaded = errkind.Unavailable.Errorf("too many requests are waiting for the database: nothing was spent, so try again")
	errStopping   = errkind.Unavailable.Errorf("this replica is shutting down: nothing was spent, so try again")
)

// A job is one caller's decisions, which commit together and in their order.
type job struct {
	ctx       context.Context
	caller    *auth.Principal
	decisions []*decision
	weight    int   // roughly the bytes that it writes
	refusal   error // why the last transaction left it out
	queued    time.Time
	done      chan error
}

// A queue forms groups. A lone job is taken at once, and those that arrive
// while a transaction is in flight go together.
type queue struct {
	mu       sync.Mutex
	ready    *sync.Cond
	jobs     []*job
	weight   int // of the jobs
	inFlight int // groups that were taken and are not finished
	closed   bool
	crowded  func() bool
	alarm    *time.Timer
}

func newQueue(crowded func() bool) *queue {
	q := &queue{crowded: crowded}
	q.ready = sync.NewCond(&q.mu)
	q.alarm = time.AfterFunc(math.MaxInt64, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.ready.Signal()
	})
	return q
}

// submit waits for the commit even if ctx ends, which keeps the decisions the
// committer's alone, and their memory within the caller's admission.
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

func (d *decision) weight() (bytes int) {
	for r := range d.request.Bundle.Receipts() {
		bytes += len(r.JSON())
	}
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
	q.jobs, q.weight = append(q.jobs, j), q.weight+j.weight
	if q.isRipe() {
		q.ready.Signal()
	}
	return nil
}

// isRipe sets the alarm if only time is wanting.
func (q *queue) isRipe() bool {
	if len(q.jobs) == 0 || q.inFlight > 0 && q.weight < overtakingWeight {
		return false
	}
	left := gatherTime - time.Since(q.jobs[0].queued)
	if left <= 0 || q.weight >= maxGroupWeight || !q.crowded() {
		return true
	}
	q.alarm.Reset(left)
	return false
}

// finish follows each group that take returned.
func (q *queue) finish() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
}

// take returns the next group, or nil once the queue is closed and empty.
func (q *queue) take() []*job {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.isRipe() && !q.closed {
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
	q.jobs, q.weight = nil, 0
	return group
}

// takeTurn takes a group from the front, and sends the other jobs of its callers
// to the back, so that nobody waits out another's backlog. Overdue jobs come
// along from anywhere, since they are only to be refused.
func (q *queue) takeTurn() (group []*job) {
	var (
		ahead, behind []*job
		served        = map[string]bool{}
		now           = time.Now()
		weight, full  = 0, false
	)
	for _, j := range q.jobs {
		overdue := now.Sub(j.queued) > maxQueueTime
		full = full || !overdue && len(served) > 0 && weight+j.weight > maxGroupWeight
		switch {
		case overdue:
			group, q.weight = append(group, j), q.weight-j.weight
		case !full:
			group, q.weight = append(group, j), q.weight-j.weight
			served[j.caller.Name], weight = true, weight+j.weight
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
	q.alarm.Stop()
	q.ready.Broadcast()
}
