package admission

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A budget is an amount of something that callers share.
//
// A caller may hold no more than it leaves free, so one alone gets half, two get
// a third each, and a newcomer finds room. Each caller's waiters go in their order.
type budget struct {
	capacity int64
	// backlog bounds what one caller may be waiting for.
	backlog int64
	// brief is for what is given back within moments, so that none need be left free.
	brief bool

	wanted atomic.Int64 // by all waiters

	mu       sync.Mutex
	used     int64
	accounts map[string]*account
	waiting  []*account // those with waiters, the one served last at the end
}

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

func (b *budget) fits(a *account, amount int64) bool {
	left := b.capacity - b.used - amount
	return left >= 0 && (b.brief || a.held == 0 || a.held+amount <= left)
}

func (b *budget) hasRoom(caller string, amount int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fits(cmp.Or(b.accounts[caller], &account{}), amount)
}

// take reports whether the caller got the amount in time.
func (b *budget) take(ctx context.Context, caller string, amount int64, patience time.Duration) bool {
	a, w, taken := b.takeOrQueue(caller, amount)
	if w == nil {
		return taken
	}
	timer := time.NewTimer(patience)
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
		return true // granted in the meantime
	}
	b.dequeue(a, at)
	b.grant()
	b.forgetIfEmpty(caller, a)
	return false
}

func (b *budget) takeOrQueue(caller string, amount int64) (a *account, w *waiter, taken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a = b.accounts[caller]; a == nil {
		a = new(account)
		b.accounts[caller] = a
	}
	switch {
	case len(a.waiters) == 0 && b.fits(a, amount):
		a.held, b.used = a.held+amount, b.used+amount
		return a, nil, true
	case a.wanted+amount > b.backlog:
		b.forgetIfEmpty(caller, a)
		return a, nil, false
	case len(a.waiters) == 0:
		b.waiting = append(b.waiting, a)
	}
	w = &waiter{amount, make(chan struct{})}
	a.waiters, a.wanted = append(a.waiters, w), a.wanted+amount
	b.wanted.Add(amount)
	return a, w, false
}

func (b *budget) give(caller string, amount int64) {
	if amount == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.accounts[caller]
	a.held, b.used = a.held-amount, b.used-amount
	b.grant()
	b.forgetIfEmpty(caller, a)
}

// grant serves the waiting callers in turn, for as long as any fits.
func (b *budget) grant() {
	for {
		turn := slices.IndexFunc(b.waiting, func(a *account) bool { return b.fits(a, a.waiters[0].amount) })
		if turn < 0 {
			return
		}
		a := b.waiting[turn]
		w := a.waiters[0]
		a.held, b.used = a.held+w.amount, b.used+w.amount
		b.waiting = append(slices.Delete(b.waiting, turn, turn+1), a)
		b.dequeue(a, 0)
		close(w.granted)
	}
}

func (b *budget) dequeue(a *account, at int) {
	a.wanted -= a.waiters[at].amount
	b.wanted.Add(-a.waiters[at].amount)
	if a.waiters = slices.Delete(a.waiters, at, at+1); len(a.waiters) == 0 {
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
