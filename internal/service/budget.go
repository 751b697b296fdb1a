package service

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// DefaultRejectionBudget is how many bytes of rejections each consumer may store in an hour,
// through one replica.
const DefaultRejectionBudget = 256 << 20

// rowOverhead estimates what a verdict takes on disk beyond its own bytes: row headers, its MAC,
// an index entry and hashes of the log.
const rowOverhead = 256

// A rejectionBudget has a token bucket of bytes for each consumer. A bucket starts full, and
// refills in an hour. It is safe for concurrent use.
type rejectionBudget struct {
	bytes int64

	mu      sync.Mutex
	buckets map[string]*rate.Limiter
}

func newRejectionBudget(bytes int64) *rejectionBudget {
	return &rejectionBudget{bytes: bytes, buckets: map[string]*rate.Limiter{}}
}

// charge takes the size of a record from the consumer's budget. If too little is left, it takes
// nothing and returns false.
func (b *rejectionBudget) charge(consumer string, r *record, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	bucket := b.buckets[consumer]
	if bucket == nil {
		bucket = rate.NewLimiter(rate.Limit(float64(b.bytes)/time.Hour.Seconds()), int(b.bytes))
		b.buckets[consumer] = bucket
	}
	size := rowOverhead + r.verdict.PackedSize() + len(r.leaf) + len(r.document)
	return bucket.AllowN(now, size)
}

// chargeRejection keeps a rejection from being stored if its consumer is over budget. It must
// run in the commit, because only there is the result final: a request that the cached registry
// rejects may be valid under a key that has just been pinned.
func (s *Service) chargeRejection(d *decision, now time.Time) {
	d.unstored = ""
	if d.final == nil || d.final.verdict == nil || d.final.result.Valid || d.charged {
		return
	}
	d.charged = s.budget.charge(d.request.Consumer, d.final, now)
	if !d.charged {
		d.unstored = d.final.result.Reason
		d.final = nil
	}
}

func overBudget(reason api.Reason) error {
	return errkind.OverBudget.Errorf(
		"rejected as %s, but no verdict was stored: this consumer has used up its budget for stored rejections, which refills over an hour; valid requests are still accepted", reason)
}
