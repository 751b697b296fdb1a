package admission

import (
	"runtime"
	"sync"
	"time"
)

const (
	// refusalsPerCore a second take about a tenth of it.
	refusalsPerCore = 4000
	// burst is how much of that rate may be saved up.
	burst = time.Second
	// mostHeld leaves connections for the requests that are admitted.
	mostHeld = 2500
	// shortHold is for up to two cores. More get less, so that the connections can carry ten times their peak.
	shortHold = 100 * time.Millisecond
	// releaseTick sends held refusals in bunches, which costs less than one between every two verdicts.
	releaseTick = 10 * time.Millisecond
)

// A Brake paces refusals. Callers that retry at once would otherwise keep
// the cores so busy refusing them that admitted requests could not commit.
//
// It cannot slow callers that open another connection whenever one is kept
// waiting. Once too many are held, it holds each only briefly until the flood ends.
type Brake struct {
	mu      sync.Mutex
	next    time.Time
	overrun bool
}

// Delay returns how long to hold the next refusal back, which is not at all below the rate.
func (b *Brake) Delay(now time.Time) time.Duration {
	cores := time.Duration(runtime.GOMAXPROCS(0))
	interval := time.Second / (refusalsPerCore * cores)
	b.mu.Lock()
	defer b.mu.Unlock()
	ahead := max(b.next.Sub(now), -burst) + interval
	if b.overrun = ahead > 0 && (b.overrun || ahead > mostHeld*interval); b.overrun {
		ahead = min(ahead, 2*shortHold/max(2, cores))
	}
	b.next = now.Add(ahead)
	return max(b.next.Truncate(releaseTick).Sub(now), 0)
}
