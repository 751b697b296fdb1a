package admission

import (
	"runtime"
	"sync"
	"time"
)

const (
	// refusalsPerCore a second take a few hundredths of it.
	refusalsPerCore = 1000
	// burst is how much of that rate may be saved up.
	burst = time.Second
	// longestHold is less than a verdict takes under such a load. It is shorter on more
	// than two cores, so that the connections allowed can still carry ten times the peak.
	longestHold = 100 * time.Millisecond
	// releaseTick sends held refusals in bunches, which costs less than one between every two verdicts.
	releaseTick = 10 * time.Millisecond
)

// A Brake paces refusals. Callers that retry at once would otherwise keep
// the cores so busy refusing them that admitted requests could not commit.
type Brake struct {
	mu   sync.Mutex
	next time.Time
}

// Delay returns how long to hold the next refusal back, which is not at all below the rate.
func (b *Brake) Delay(now time.Time) time.Duration {
	cores := time.Duration(runtime.GOMAXPROCS(0))
	b.mu.Lock()
	defer b.mu.Unlock()
	ahead := min(max(b.next.Sub(now), -burst)+time.Second/(refusalsPerCore*cores), 2*longestHold/max(2, cores))
	b.next = now.Add(ahead)
	return max(b.next.Truncate(releaseTick).Sub(now), 0)
}
