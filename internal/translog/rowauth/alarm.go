package rowauth

import (
	"log/slog"
	"sync"
	"time"
)

// logInterval keeps a flood of forged rows from becoming a flood of log lines.
const logInterval = 10 * time.Second

// Alarm reports forged rows in the service's log, and counts them for its metrics.
// It is safe for concurrent use.
type Alarm struct {
	log *slog.Logger

	mu       sync.Mutex
	counts   map[Kind]int64
	loggedAt map[Kind]time.Time
}

// NewAlarm returns an alarm whose counts are zero.
func NewAlarm(log *slog.Logger) *Alarm {
	return &Alarm{log: log, counts: map[Kind]int64{}, loggedAt: map[Kind]time.Time{}}
}

// Raise reports that some rows of one kind were found to be forged, and were not used.
func (a *Alarm) Raise(kind Kind, rows int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.counts[kind] += rows
	if time.Since(a.loggedAt[kind]) < logInterval {
		return
	}
	a.loggedAt[kind] = time.Now()
	a.log.Error("forged rows were ignored: someone without the log key is writing to the database, so change its credentials and run verifierd audit",
		"table", kind, "rows", a.counts[kind])
}

// Count returns how many forged rows of one kind have been reported.
func (a *Alarm) Count(kind Kind) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.counts[kind]
}
