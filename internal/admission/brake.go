package admission

import (
	"runtime"
	"sync"
	"time"
)

const (
	// refusalsPerCore a second take under a tenth of it.
	refusalsPerCore = 1000
	// brakeSpan is both the burst that goes unslowed and the longest delay.
	brakeSpan = time.Second
)

// A Brake paces refusals. Callers that ignored Retry-After would otherwise keep
// the cores so busy refusing them that admitted requests could not commit.
type Brake struct {
	mu   sync.Mutex
	next time.Time
}

// Delay returns how long to hold the next refusal back, which is not at all below the rate.
func (b *Brake) Delay(now time.Time) time.Duration {
	interval := time.Second / time.Duration(refusalsPerCore*runtime.GOMAXPROCS(0))
	b.mu.Lock()
	defer b.mu.Unlock()
	ahead := min(max(b.next.Sub(now), -brakeSpan)+interval, brakeSpan)
	b.next = now.Add(ahead)
	return max(ahead, 0)
}
