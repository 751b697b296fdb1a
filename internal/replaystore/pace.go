package replaystore

import "time"

const (
	// stepPages is how many pages one step sweeps. They hold about stepRows rows, which take
	// milliseconds to delete.
	stepPages, stepRows = 32, 3000
	// sweptPerWritten is how many rows a sweep reads for each that is written. A
	// pass then ends before a quarter of the table has expired, at any rate and lifetime.
	sweptPerWritten = 4
	// idlePause is the longest wait between steps.
	idlePause = time.Second
	// sweepTime is how long a pass over a large table should take, however little is written.
	sweepTime = 10 * time.Minute
	// restFactor is the least pause after a step, as a multiple of the time that the step
	// took. A sweep therefore rests most of the time, and rests longer when the database is
	// slow.
	restFactor = 4
)

// A pace decides how long to wait between the steps of a sweep over one table.
type pace struct {
	written int64 // the table's insert count at the last step that read it
	backlog int64 // rows that the sweep must read to keep up with inserts
}

// pause returns how long to wait after a step that took this long and ended with err.
func (p *pace) pause(step Step, took time.Duration, err error) time.Duration {
	// A step that failed, or that found another replica sweeping, may have read no insert count.
	// Taking its zero as real would make every row ever inserted look new at the next step.
	if err != nil || step == (Step{}) {
		return idlePause
	}
	stepsPerPass := 1 + step.TablePages/stepPages
	// The difference is negative after a crash, when PostgreSQL's count starts again.
	inserted := max(step.written-p.written, 0)
	p.written = step.written
	p.backlog += sweptPerWritten*inserted - stepRows
	p.backlog = min(max(p.backlog, 0), stepsPerPass*stepRows)
	rest := min(restFactor*took, stepTimeout/4)
	if p.backlog >= stepRows || step.Deleted >= stepRows/sweptPerWritten {
		return rest
	}
	return max(rest, min(idlePause, sweepTime/time.Duration(stepsPerPass)))
}
