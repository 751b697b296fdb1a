package ledger

import (
	"crypto/rand"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// Clock hands out times that rise strictly, so that the order of ids is the
// order in which this replica decided. The zero value is ready.
type Clock struct {
	// Now replaces time.Now if it is set.
	Now  func() time.Time
	last atomic.Int64
}

// Next returns the time to the microsecond, and a UUIDv7 that holds it.
func (c *Clock) Next() (time.Time, uuid.UUID) {
	now := time.Now
	if c.Now != nil {
		now = c.Now
	}
	for {
		last, next := c.last.Load(), now().UnixMicro()
		// A larger step back is a clock being corrected, which must take effect.
		if next <= last && last-next < time.Second.Microseconds() {
			next = last + 1
		}
		if c.last.CompareAndSwap(last, next) {
			t := time.UnixMicro(next).UTC()
			id := FirstID(t)
			_, _ = rand.Read(id[8:]) // never fails
			id[8] = id[8]&0x3F | 0x80
			return t, id
		}
	}
}

// FirstID sorts after every id from before t, and before every other.
// The 12 bits after the milliseconds hold their fraction, as RFC 9562 allows.
func FirstID(t time.Time) (id uuid.UUID) {
	micros := min(max(t.Add(time.Microsecond-1).UnixMicro(), 0), (1<<48-1)*1000)
	binary.BigEndian.PutUint64(id[:], uint64(micros/1000)<<16|0x7000|uint64(micros%1000*4096/1000))
	return id
}

// TimeOf returns the time that an id holds.
func TimeOf(id uuid.UUID) time.Time {
	high := binary.BigEndian.Uint64(id[:])
	return time.UnixMicro(int64(high>>16*1000 + (high&0xFFF*1000+4095)/4096)).UTC()
}
