package investigate

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// turnLength is how long a backtest works before it looks at the replica's load.
	turnLength = 5 * time.Millisecond
	// maxRestRatio is the longest rest, as a multiple of the work before it. A backtest on a busy
	// replica therefore gets a twentieth of one core.
	maxRestRatio = 19
	// busyLoad is the share of the replica's cores that verifying must use for the longest rest.
	// It is low because HTTP, commits and often PostgreSQL need the same cores, and are not counted.
	busyLoad = 0.2
)

// A pacer divides background work into turns. After each it rests, in proportion to how busy the
// replica has been verifying. Pacers that share a lock run one at a time, rests included.
type pacer struct {
	turn          *sync.Mutex
	verifyingTime func() time.Duration

	// startedAt is zero between turns.
	startedAt time.Time
	// The load is measured from the end of the previous turn's work, and so over its rest too.
	measuredAt    time.Time
	measuredTotal time.Duration
}

func (p *pacer) startTurn() {
	p.turn.Lock()
	p.startedAt = time.Now()
	if p.measuredAt.IsZero() {
		p.measureLoad()
	}
}

func (p *pacer) hasTimeLeft() bool { return time.Since(p.startedAt) < turnLength }

// endTurn rests, unless ctx ends, and then lets another pacer run. Between turns it does nothing.
func (p *pacer) endTurn(ctx context.Context) {
	if p.startedAt.IsZero() {
		return
	}
	defer p.turn.Unlock()
	rest := restAfter(time.Since(p.startedAt), p.measureLoad())
	p.startedAt = time.Time{}
	if rest > 0 {
		select {
		case <-time.After(rest):
		case <-ctx.Done():
		}
	}
}

// measureLoad returns the share of all cores that verifying has used since the last call.
func (p *pacer) measureLoad() float64 {
	now := time.Now()
	total := p.verifyingTime()
	available := max(now.Sub(p.measuredAt), 1).Seconds() * float64(runtime.GOMAXPROCS(0))
	load := (total - p.measuredTotal).Seconds() / available
	p.measuredAt = now
	p.measuredTotal = total
	return load
}

func restAfter(work time.Duration, load float64) time.Duration {
	// The cap keeps a turn that waited for the database from looking like a stalled run.
	const longestRest = 5 * time.Second
	return min(time.Duration(float64(work)*maxRestRatio*min(load/busyLoad, 1)), longestRest)
}
