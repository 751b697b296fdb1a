package investigate

import (
	"context"
	"errors"

	"github.com/verifierd/verifierd/internal/auth"
)

const (
	// smallRead is how many stored bytes a query may hold without a reservation. The limit on
	// concurrent reads bounds such queries.
	smallRead = 1 << 20
	// reservationGrowth is how many times more a query reserves than it has needed so far.
	reservationGrowth = 8
)

// Memory shares out the bytes of stored evidence that queries may hold at once.
type Memory interface {
	// HoldEvidence waits until the caller may hold this many bytes, or returns an error. The
	// function that it returns releases them, and must be called exactly once.
	HoldEvidence(ctx context.Context, caller string, bytes int64) (release func(), err error)
}

// errOutgrown ends an attempt that needs more than it has reserved. Callers never see it.
var errOutgrown = errors.New("the query needs more memory than it has reserved")

// A meter counts the stored bytes that one attempt at a query has read.
type meter struct{ used, allowed int }

// charge must be called before bytes are parsed or kept. The query must return its error.
func (m *meter) charge(bytes int) error {
	m.used += bytes
	if m.used > m.allowed {
		return errOutgrown
	}
	return nil
}

// metered runs a query within the memory that all queries share.
//
// A query cannot know how much it will read. If it outgrows its reservation, it gives up that
// and its database connection, waits for a larger reservation, and starts again. No query waits
// while it holds anything, so queries cannot deadlock.
//
// The result keeps what was read in memory, so the reservation lasts until ctx ends, which for
// an HTTP request is when the response has been sent. A caller that runs a second query must
// end the context of the first one before it.
func (inv *Investigator) metered(ctx context.Context, caller *auth.Principal, query func(*meter) error) error {
	m := &meter{allowed: smallRead}
	err := query(m)
	for errors.Is(err, errOutgrown) {
		m = &meter{allowed: m.used * reservationGrowth}
		err = inv.reserving(ctx, caller, m, query)
	}
	return err
}

func (inv *Investigator) reserving(ctx context.Context, caller *auth.Principal, m *meter, query func(*meter) error) error {
	release, err := inv.Memory.HoldEvidence(ctx, caller.Name, int64(m.allowed))
	if err != nil {
		return err
	}
	// This releases the memory after a panic too.
	cancelRelease := context.AfterFunc(ctx, release)
	err = query(m)
	if err != nil && cancelRelease() {
		release()
	}
	return err
}
