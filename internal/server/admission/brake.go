package admission

import (
	"runtime"
	"sync"
	"time"
)

const (
	// Refusals a second for each core. The first rate takes about a tenth of
	// it. The second takes half, and is over ten times the verdicts that it gives.
	pacedRate, overrunRate = 4000, 24_000
	// burst is how much of a rate may be saved up.
	burst = time.Second
	// mostHeld leaves connections for the requests that are admitted.
	mostHeld = 2500
	// releaseTick sends held refusals in bunches, which costs less than one between every two verdicts.
	releaseTick = 10 * time.Millisecond
)

// A Brake paces refusals. Callers that retry at once would otherwise keep
// the cores so busy refusing them that admitted requests could not commit.
//
// It cannot slow callers that open another connection whenever one is kept waiting,
// and those would crowd out the rest. Once too many are held, it lets go until the flood ends.
type Brake struct {
	mu         sync.Mutex
	slow, fast schedule
	overrun    bool
}

// Delay returns how long to hold the next refusal back, which is not at all below the rate.
func (b *Brake) Delay(now time.Time) time.Duration {
	cores := runtime.GOMAXPROCS(0)
	b.mu.Lock()
	defer b.mu.Unlock()
	ahead, full := b.slow.book(now, pacedRate*cores)
	if b.overrun = full || b.overrun && ahead > 0; b.overrun {
		ahead, _ = b.fast.book(now, overrunRate*cores)
	}
	return max(now.Add(ahead).Truncate(releaseTick).Sub(now), 0)
}

// A schedule hands out evenly spaced moments, up to mostHeld ahead.
type schedule struct{ last time.Time }

func (s *schedule) book(now time.Time, perSecond int) (ahead time.Duration, full bool) {
	interval := time.Second / time.Duration(perSecond)
	ahead = min(max(s.last.Sub(now), -burst)+interval, mostHeld*interval)
	s.last = now.Add(ahead)
	return ahead, ahead == mostHeld*interval
}
