package replaystore

import "time"

const (
	// stepPages hold about stepRows, which take milliseconds to delete.
	stepPages, stepRows = 32, 3000
	// sweptPerWritten is how many rows a sweep reads for each that is written. A
	// pass then ends before a quarter of the table has expired, at any rate and lifetime.
	sweptPerWritten = 4
	// idlePause is the longest wait between steps.
	idlePause = time.Second
	// sweepTime is how long a pass over a large table should take, however little is written.
	sweepTime = 10 * time.Minute
	// restFactor keeps a sweep resting most of the time, and the longer when the database is slow.
	restFactor = 4
)

// A pace spaces out the steps over one table.
type pace struct {
	written int64 // as of the last step
	owed    int64 // rows to read
}

func (p *pace) pause(s Step, took time.Duration) time.Duration {
	steps := 1 + s.TablePages/stepPages
	// PostgreSQL's count starts again after a crash.
	p.owed += sweptPerWritten*max(s.written-p.written, 0) - stepRows
	p.owed, p.written = min(max(p.owed, 0), steps*stepRows), s.written
	rest := min(restFactor*took, stepTimeout/4)
	if p.owed >= stepRows || s.Deleted >= stepRows/sweptPerWritten {
		return rest
	}
	return max(rest, min(idlePause, sweepTime/time.Duration(steps)))
}
