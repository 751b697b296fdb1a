package clock

import "time"

const (
	// settleTime is how long the clocks must stay ahead before the trusted time starts to catch up.
	// A clock that is corrected sooner has had no effect at all.
	settleTime = time.Hour
	// catchUpRate is how many times faster than real time the trusted time then runs. It must catch
	// up, because a jump looks the same as a time in which no replica ran.
	catchUpRate = 10
)

// A bound limits the trusted time by elapsed monotonic time. The zero value is ready to use.
type bound struct {
	base   time.Time     // a time that was trusted
	baseAt time.Duration // the monotonic time at which it was
	stored time.Time     // the database's trusted time at the last call
	lag    time.Duration // how far the result of the last call was behind the clocks
}

// advance returns the time to trust, given the trusted time in the database (zero if there is none
// yet), the time on which the clocks agree, and the monotonic time.
func (b *bound) advance(stored, agreed time.Time, monotonic time.Duration) time.Time {
	rebase := func(base time.Time) {
		b.base = base
		b.baseAt = monotonic
	}
	switch {
	case b.base.IsZero() && stored.IsZero():
		rebase(agreed)
	case b.base.IsZero() || stored.After(b.limit(monotonic)) || stored.Before(b.stored):
		// The replica has just started, another is further on, or an operator has set the time back.
		rebase(stored)
	}
	b.stored = stored

	limit := b.limit(monotonic)
	lag := agreed.Sub(limit)
	if lag <= Tolerance {
		b.lag = 0
		// Clocks that went back must not take the base with them, or their return would be a jump.
		if agreed.After(b.base) {
			rebase(agreed)
		}
		return agreed
	}
	if lag > b.lag+Tolerance {
		rebase(limit) // Each new jump has to settle.
	}
	b.lag = lag
	return limit
}

func (b *bound) limit(monotonic time.Duration) time.Time {
	elapsed := monotonic - b.baseAt
	return b.base.Add(min(elapsed, settleTime) + catchUpRate*max(elapsed-settleTime, 0))
}
