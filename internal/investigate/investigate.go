// Package investigate answers an incident responder's questions from the
// ledger and its index. Its methods take the caller's token, and show only
// what that caller may see.
package investigate

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/verify"
)

// DefaultTimeLimit is how long one query may take, its wait for a connection included.
const DefaultTimeLimit = 15 * time.Second

// Investigator runs the queries.
type Investigator struct {
	// Pool is the share of connections for reading, which cannot starve commits.
	Pool      *pgxpool.Pool
	Registry  *registry.Registry
	TimeLimit time.Duration
	// Verifier and Now are what history is checked with.
	Verifier *verify.Verifier
	Now      func() time.Time
}

// read runs a query in one snapshot, within the time limit.
func (inv *Investigator) read(ctx context.Context, query func(context.Context, *search.View) error) error {
	ctx, cancel := context.WithTimeout(ctx, inv.TimeLimit)
	defer cancel()
	err := search.Read(ctx, inv.Pool, func(view *search.View) error { return query(ctx, view) })
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errkind.Unavailable.Errorf("the query did not finish within %v: ask for less, or try again", inv.TimeLimit)
	}
	return err
}
