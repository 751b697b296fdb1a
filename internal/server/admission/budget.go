package admission

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A budget is a weighted semaphore that is fair between callers.
//
// A caller may not hold more than remains free afterwards. One caller alone therefore gets
// half, two get a third each, and a newcomer always finds some left. Callers are served
// round-robin, and each caller's waiters in order of arrival.
//
// A request may acquire its amount in steps. A step is granted only while all the rest of
// the amount would fit too, as in the banker's algorithm. The request that took the latest
// step can therefore always finish, so requests that each hold a part cannot deadlock.
type budget struct {
	capacity int64
	// backlog is how much one caller may be waiting for before its new requests are refused.
	backlog int64

	mu       sync.Mutex
	used     int64
	accounts map[string]*account
	waiting  []*account // the accounts that have waiters, least recently served first
}

// An account is what one caller holds, and what it is waiting for.
type account struct {
	held, wanted int64
	waiters      []*waiter
}

// A claim is one request's demand on a budget.
type claim struct {
	// held is what the request has already, and step is what it wants now.
	held, step int64
	// rest is the most that it may yet want, including step.
	rest int64
}

type waiter struct {
	claim
	granted chan struct{}
}

func newBudget(capacity, backlog int64) *budget {
	return &budget{capacity: capacity, backlog: backlog, accounts: map[string]*account{}}
}

// fits reports whether the account could acquire all the rest of the claim now. One that
// holds nothing for other requests may take whatever is free.
func (b *budget) fits(a *account, c claim) bool {
	left := b.capacity - b.used - c.rest
	return left >= 0 && (a.held == c.held || a.held+c.rest <= left)
}

// nextWaiter returns the index of the account's waiter that may be served now, or -1. A
// request that holds a part may pass those before it, which may be waiting for that part.
func (b *budget) nextWaiter(a *account) int {
	for i, w := range a.waiters {
		if (i == 0 || w.held > 0) && b.fits(a, w.claim) {
			return i
		}
	}
	return -1
}

// take acquires a claim's step for the caller. It returns false if the timeout passes, the
// context ends or the caller's backlog is full.
func (b *budget) take(ctx context.Context, caller string, c claim, timeout time.Duration) bool {
	a, w, taken := b.takeOrQueue(caller, c)
	if w == nil {
		return taken
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-w.granted:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(a.waiters, w)
	if at < 0 {
		return true // The step was granted just as the wait ended.
	}
	b.dequeue(a, at)
	b.grant()
	b.forgetIfEmpty(caller, a)
	return false
}

// takeOrQueue returns a waiter if the caller must wait. Otherwise taken says whether the
// step was acquired or refused.
func (b *budget) takeOrQueue(caller string, c claim) (a *account, w *waiter, taken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a = b.accounts[caller]
	if a == nil {
		a = new(account)
		b.accounts[caller] = a
	}
	switch {
	case (len(a.waiters) == 0 || c.held > 0) && b.fits(a, c):
		a.held += c.step
		b.used += c.step
		return a, nil, true
	case c.held == 0 && a.wanted+c.rest > b.backlog:
		b.forgetIfEmpty(caller, a)
		return a, nil, false
	case len(a.waiters) == 0:
		b.waiting = append(b.waiting, a)
	}
	w = &waiter{c, make(chan struct{})}
	a.waiters = append(a.waiters, w)
	a.wanted += c.rest
	return a, w, false
}

// give releases an amount that the caller holds, and wakes the waiters that now fit.
func (b *budget) give(caller string, amount int64) {
	if amount == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.accounts[caller]
	a.held -= amount
	b.used -= amount
	b.grant()
	b.forgetIfEmpty(caller, a)
}

// grant serves the waiting callers round-robin until none can be served. The caller must
// hold b.mu.
func (b *budget) grant() {
	for {
		turn := slices.IndexFunc(b.waiting, func(a *account) bool { return b.nextWaiter(a) >= 0 })
		if turn < 0 {
			return
		}
		a := b.waiting[turn]
		at := b.nextWaiter(a)
		w := a.waiters[at]
		a.held += w.step
		b.used += w.step
		b.waiting = append(slices.Delete(b.waiting, turn, turn+1), a)
		b.dequeue(a, at)
		close(w.granted)
	}
}

func (b *budget) dequeue(a *account, at int) {
	a.wanted -= a.waiters[at].rest
	a.waiters = slices.Delete(a.waiters, at, at+1)
	if len(a.waiters) == 0 {
		b.waiting = slices.DeleteFunc(b.waiting, func(other *account) bool { return other == a })
	}
}

func (b *budget) forgetIfEmpty(caller string, a *account) {
	if a.held == 0 && len(a.waiters) == 0 {
		delete(b.accounts, caller)
	}
}

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
