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
type budget struct {
	capacity int64
	// backlog limits the total amount that one caller may be waiting for.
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

type waiter struct {
	amount  int64
	granted chan struct{}
}

func newBudget(capacity, backlog int64) *budget {
	return &budget{capacity: capacity, backlog: backlog, accounts: map[string]*account{}}
}

// fits reports whether the account may acquire the amount now. One that holds nothing may
// take whatever is free.
func (b *budget) fits(a *account, amount int64) bool {
	left := b.capacity - b.used - amount
	return left >= 0 && (a.held == 0 || a.held+amount <= left)
}

// take acquires an amount for the caller. It returns false if the timeout passes, the
// context ends or the caller's backlog is full.
func (b *budget) take(ctx context.Context, caller string, amount int64, timeout time.Duration) bool {
	a, w, taken := b.takeOrQueue(caller, amount)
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
		return true // The amount was granted just as the wait ended.
	}
	b.dequeue(a, at)
	b.grant()
	b.forgetIfEmpty(caller, a)
	return false
}

// takeOrQueue returns a waiter if the caller must wait. Otherwise taken says whether the
// amount was acquired or refused.
func (b *budget) takeOrQueue(caller string, amount int64) (a *account, w *waiter, taken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a = b.accounts[caller]
	if a == nil {
		a = new(account)
		b.accounts[caller] = a
	}
	switch {
	case len(a.waiters) == 0 && b.fits(a, amount):
		a.held += amount
		b.used += amount
		return a, nil, true
	case a.wanted+amount > b.backlog:
		b.forgetIfEmpty(caller, a)
		return a, nil, false
	case len(a.waiters) == 0:
		b.waiting = append(b.waiting, a)
	}
	w = &waiter{amount, make(chan struct{})}
	a.waiters = append(a.waiters, w)
	a.wanted += amount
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

// grant serves the waiting callers round-robin until no first waiter fits. The caller must
// hold b.mu.
func (b *budget) grant() {
	for {
		turn := slices.IndexFunc(b.waiting, func(a *account) bool { return b.fits(a, a.waiters[0].amount) })
		if turn < 0 {
			return
		}
		a := b.waiting[turn]
		w := a.waiters[0]
		a.held += w.amount
		b.used += w.amount
		b.waiting = append(slices.Delete(b.waiting, turn, turn+1), a)
		b.dequeue(a, 0)
		close(w.granted)
	}
}

func (b *budget) dequeue(a *account, at int) {
	a.wanted -= a.waiters[at].amount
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
