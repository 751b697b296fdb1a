// Package admission bounds what requests may take of a replica, shares it
// between callers, and turns the excess away.
//
// A request takes a place, then room for its body, then room to work on it,
// and then a core. It always takes them in that order, so requests do not wait
// for each other in a ring.
package admission

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/verifierd/verifierd/internal/errkind"
)

// Limits are a replica's totals. One caller gets at most half of each.
type Limits struct {
	// Requests are those in flight. The registry's routes have as many again to themselves.
	Requests int64
	// Reads are the requests at work on stored evidence.
	Reads int64
	// BodyBytes hold bodies as they arrive, and WorkBytes all that is made from them.
	BodyBytes, WorkBytes int64
	// Wait bounds each wait for room. There is no wait for a place.
	Wait time.Duration
	// Patience is how long each Stride bytes of a body may take to arrive.
	Patience time.Duration
}

// DefaultLimits keep a replica under 1 GiB, with the largest batch in one caller's share.
var DefaultLimits = Limits{
	Requests: 1024, Reads: 16, BodyBytes: 192 << 20, WorkBytes: 384 << 20, Wait: 5 * time.Second, Patience: 10 * time.Second,
}

const (
	// SmallBody bytes come with a request's place, and need no room of their own.
	SmallBody = 32 << 10
	// Stride is the unit in which a sender's or reader's progress is measured.
	Stride = 128 << 10
	// backlog is how many times the whole of a budget one caller may be waiting for.
	backlog = 32
)

// ErrShed is the answer to a request for which there is no room.
var ErrShed = errkind.Unavailable.Errorf("this replica is overloaded, or this caller has its share of it in use: nothing was spent, so try again")

// A Lane is a kind of request.
type Lane int

const (
	// Submit is for requests that bring receipts.
	Submit Lane = iota
	// Read is for requests that query the database.
	Read
	// Admin is for the registry. With a small body it waits for no other lane.
	Admin
)

// Gate admits one replica's requests.
type Gate struct {
	Limits
	Brake Brake

	requests, admins, reads, bodies, work *budget
	shed                                  atomic.Int64
}

// New returns a gate with these limits, or with the default ones if they are zero.
func New(limits Limits) *Gate {
	limits = cmp.Or(limits, DefaultLimits)
	return &Gate{
		Limits:   limits,
		requests: newBudget(limits.Requests, 0),
		admins:   newBudget(limits.Requests, 0),
		reads:    newBudget(limits.Reads, limits.Requests),
		bodies:   newBudget(limits.BodyBytes, backlog*limits.BodyBytes),
		work:     newBudget(limits.WorkBytes, backlog*limits.WorkBytes),
	}
}

// Usage is what is in use now, and how many requests were ever shed.
type Usage struct{ Requests, BodyBytes, WorkBytes, Shed int64 }

// Usage returns the gate's state.
func (g *Gate) Usage() Usage {
	return Usage{g.requests.inUse() + g.admins.inUse(), g.bodies.inUse(), g.work.inUse(), g.shed.Load()}
}

// A Ticket is what one request holds, until Leave.
type Ticket struct {
	gate   *Gate
	ctx    context.Context
	caller string
	lane   Lane
	conn   *conn

	read, body, work int64
}

// Enter takes a place for a caller's request, or refuses at once.
func (g *Gate) Enter(ctx context.Context, caller string, lane Lane) (*Ticket, error) {
	t := &Ticket{gate: g, ctx: ctx, caller: caller, lane: lane}
	if err := t.take(t.places(), 1, new(int64)); err != nil {
		return nil, err
	}
	if t.conn, _ = ctx.Value(connKey{}).(*conn); t.conn != nil {
		t.conn.idleSince.Store(busy)
	}
	if lane == Read {
		if err := t.take(g.reads, 1, &t.read); err != nil {
			t.Leave()
			return nil, err
		}
	}
	return t, nil
}

// Refuses reports whether Enter would now refuse the caller a submission, and if so counts one as shed.
func (g *Gate) Refuses(caller string) bool {
	if g.requests.hasRoom(caller, 1) {
		return false
	}
	g.shed.Add(1)
	return true
}

func (t *Ticket) places() *budget {
	if t.lane == Admin {
		return t.gate.admins
	}
	return t.gate.requests
}

// take raises held to amount, or to a caller's whole share if that is less.
func (t *Ticket) take(from *budget, amount int64, held *int64) error {
	more := min(amount, from.capacity/2) - *held
	if more <= 0 {
		return nil
	}
	if !from.take(t.ctx, t.caller, more, t.gate.Wait) {
		t.gate.shed.Add(1)
		return ErrShed
	}
	*held += more
	return nil
}

// HoldBody makes room for a body that has size bytes and may grow to most. It
// takes all of that at once: bodies that each had a part could never finish.
func (t *Ticket) HoldBody(size, most int64) error {
	if size <= SmallBody+t.body {
		return nil
	}
	return t.take(t.gate.bodies, max(size, most), &t.body)
}

// TrimBody gives back the room that a body of this size does not need.
func (t *Ticket) TrimBody(size int64) {
	if size <= SmallBody {
		size = 0
	}
	if spare := t.body - size; spare > 0 {
		t.gate.bodies.give(t.caller, spare)
		t.body = size
	}
}

// HoldWork makes room for what is made from the body, once that has arrived.
func (t *Ticket) HoldWork(bytes int64) error {
	if t.lane == Admin && t.body == 0 {
		return nil
	}
	return t.take(t.gate.work, bytes, &t.work)
}

// Leave gives everything back.
func (t *Ticket) Leave() {
	t.gate.work.give(t.caller, t.work)
	t.gate.bodies.give(t.caller, t.body)
	t.gate.reads.give(t.caller, t.read)
	t.places().give(t.caller, 1)
	if t.conn != nil {
		t.conn.markIdle()
	}
}
