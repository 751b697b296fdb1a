// Package admission limits the resources that requests may use on one replica, shares them
// fairly between callers, and sheds the excess load.
//
// A request acquires an in-flight slot, then body memory, then working memory. Every
// request uses that order, which avoids deadlock.
package admission

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/verifierd/verifierd/internal/errkind"
)

// Limits are the totals for one replica. One caller can use at most half of each, and N
// busy callers get 1/(N+1) each.
type Limits struct {
	// Requests is the number of in-flight slots. The Admin class has as many again for its own
	// use.
	Requests int64
	// Reads is the number of requests in the Read class that may run at once.
	Reads int64
	// BodyBytes is the memory for request bodies as they arrive. WorkBytes is the working
	// memory, for everything that is built from those bodies.
	BodyBytes, WorkBytes int64
	// EvidenceBytes is the stored evidence that large reads may hold in memory at once. It is
	// separate so that a slow reader never holds the memory that verdicts need.
	EvidenceBytes int64
	// Wait limits each wait for memory or for a read slot. A request never waits for an
	// in-flight slot.
	Wait time.Duration
	// ReadTimeout is how long each ProgressChunk bytes of a body may take to arrive.
	ReadTimeout time.Duration
}

// DefaultLimits keep a replica under 1 GiB, and let the largest batch fit in one caller's
// share.
var DefaultLimits = Limits{
	Requests:      1024,
	Reads:         16,
	BodyBytes:     192 << 20,
	WorkBytes:     384 << 20,
	EvidenceBytes: 128 << 20,
	Wait:          5 * time.Second,
	ReadTimeout:   10 * time.Second,
}

const (
	// SmallBody is the size up to which a body is covered by the request's in-flight slot, and
	// needs no body memory.
	SmallBody = 32 << 10
	// ProgressChunk is the number of bytes that a peer must send or read within one timeout.
	// Timing each chunk lets a large transfer finish, but not a stalled one.
	ProgressChunk = 128 << 10
	// backlog limits how much memory one caller may be waiting for, as a multiple of the whole
	// budget.
	backlog = 32
)

// ErrShed is the error for a request that was refused because a limit was reached.
var ErrShed = errkind.Unavailable.Errorf("this replica is overloaded, or this caller has its share of it in use: nothing was spent, so try again")

// A Class is a kind of request. It decides which limits the request counts against.
type Class int

const (
	// Submit is the class of requests that send receipts.
	Submit Class = iota
	// Read is for requests that query the database.
	Read
	// Admin is the class of requests to the registry. One with a small body never waits for
	// another class, so that a flood cannot delay a revocation.
	Admin
)

// A Gate admits the requests of one replica. It is safe for concurrent use.
type Gate struct {
	Limits

	requests, admins, reads, bodies, work, evidence *budget
	shed                                            atomic.Int64
}

// New returns a gate with these limits, or with the default ones if they are zero.
func New(limits Limits) *Gate {
	limits = cmp.Or(limits, DefaultLimits)
	limits.EvidenceBytes = cmp.Or(limits.EvidenceBytes, DefaultLimits.EvidenceBytes)
	return &Gate{
		Limits:   limits,
		requests: newBudget(limits.Requests, 0),
		admins:   newBudget(limits.Requests, 0),
		reads:    newBudget(limits.Reads, limits.Requests),
		bodies:   newBudget(limits.BodyBytes, backlog*limits.BodyBytes),
		work:     newBudget(limits.WorkBytes, backlog*limits.WorkBytes),
		evidence: newBudget(limits.EvidenceBytes, backlog*limits.EvidenceBytes),
	}
}

// Usage is a gate's state at one moment.
type Usage struct {
	// Requests, BodyBytes and WorkBytes are what is in use now.
	Requests, BodyBytes, WorkBytes int64
	// Shed counts the requests that have been refused since the gate was made.
	Shed int64
}

// Usage returns the gate's current state.
func (g *Gate) Usage() Usage {
	return Usage{
		Requests:  g.requests.inUse() + g.admins.inUse(),
		BodyBytes: g.bodies.inUse(),
		WorkBytes: g.work.inUse(),
		Shed:      g.shed.Load(),
	}
}

// HoldEvidence reserves memory for a read of this many bytes of stored evidence, or returns
// ErrShed. An amount above one caller's share is reduced to that share. The caller must
// call release exactly once.
func (g *Gate) HoldEvidence(ctx context.Context, caller string, bytes int64) (release func(), err error) {
	bytes = min(max(bytes, 1), g.evidence.capacity/2)
	// The largest reads of one caller run one at a time, and each takes about a second, so
	// they wait longer than other requests.
	if !g.evidence.take(ctx, caller, claim{step: bytes, rest: bytes}, 3*g.Wait) {
		g.shed.Add(1)
		return nil, ErrShed
	}
	return func() { g.evidence.give(caller, bytes) }, nil
}

// A Ticket records the resources that one request holds. It is for use by that request's
// goroutine only.
type Ticket struct {
	gate   *Gate
	ctx    context.Context
	caller string
	class  Class
	conn   *conn

	// The read slots, body memory and working memory that the request holds.
	read, body, work int64
}

// Enter acquires an in-flight slot for a caller's request, and a read slot too if the
// class is Read. It returns ErrShed if it cannot. Otherwise the caller must call Leave on
// the ticket when the request ends.
func (g *Gate) Enter(ctx context.Context, caller string, class Class) (*Ticket, error) {
	t := &Ticket{gate: g, ctx: ctx, caller: caller, class: class}
	if err := t.take(t.slots(), 1, new(int64)); err != nil {
		return nil, err
	}
	if c, ok := ctx.Value(connKey{}).(*conn); ok {
		t.conn = c
		c.idleSince.Store(busy)
	}
	if class == Read {
		if err := t.take(g.reads, 1, &t.read); err != nil {
			t.Leave()
			return nil, err
		}
	}
	return t, nil
}

func (t *Ticket) slots() *budget {
	if t.class == Admin {
		return t.gate.admins
	}
	return t.gate.requests
}

// take acquires more of a budget until held reaches amount.
func (t *Ticket) take(from *budget, amount int64, held *int64) error {
	return t.takeStep(from, amount, amount, held)
}

// takeStep is like take, for a request that may go on to need most in all. An amount above
// one caller's share is reduced to that share, since it could never be granted.
func (t *Ticket) takeStep(from *budget, amount, most int64, held *int64) error {
	share := from.capacity / 2
	more := min(amount, share) - *held
	if more <= 0 {
		return nil
	}
	rest := max(more, min(most, share)-*held)
	if !from.take(t.ctx, t.caller, claim{held: *held, step: more, rest: rest}, t.gate.Wait) {
		t.gate.shed.Add(1)
		return ErrShed
	}
	*held += more
	return nil
}

// HoldBody reserves memory for the size bytes of a body that have arrived, or returns
// ErrShed. The body may grow to most bytes. The rest is not reserved, so a slow sender
// holds only what it has sent, but HoldBody waits while the rest would not fit.
func (t *Ticket) HoldBody(size, most int64) error {
	if size <= SmallBody+t.body {
		return nil
	}
	return t.takeStep(t.gate.bodies, size, most, &t.body)
}

// TrimBody releases the reserved memory that a body of this size does not need.
func (t *Ticket) TrimBody(size int64) {
	if size <= SmallBody {
		size = 0
	}
	if spare := t.body - size; spare > 0 {
		t.gate.bodies.give(t.caller, spare)
		t.body = size
	}
}

// HoldWork reserves working memory, or returns ErrShed. Call it only once the body has
// arrived, so that a slow sender holds none.
func (t *Ticket) HoldWork(bytes int64) error {
	if t.class == Admin && t.body == 0 {
		return nil
	}
	return t.take(t.gate.work, bytes, &t.work)
}

// WorkBeyond returns a function like HoldWork, for memory beyond the first base bytes. Another
// goroutine may call it, if the request's own leaves the ticket alone meanwhile.
func (t *Ticket) WorkBeyond(base int64) func(bytes int64) error {
	return func(bytes int64) error { return t.HoldWork(base + bytes) }
}

// Work returns the working memory that the ticket holds.
func (t *Ticket) Work() int64 { return t.work }

// Leave releases everything that the ticket holds. Call it exactly once.
func (t *Ticket) Leave() {
	t.gate.work.give(t.caller, t.work)
	t.gate.bodies.give(t.caller, t.body)
	t.gate.reads.give(t.caller, t.read)
	t.slots().give(t.caller, 1)
	if t.conn != nil {
		t.conn.markIdle()
	}
}
