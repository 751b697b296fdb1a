package search

import (
	"context"
	"iter"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
)

// View is the index in one snapshot of the database. It is for one goroutine.
type View struct {
	// DB reads in the same snapshot. It may be used while a Find is under way.
	DB postgres.Querier

	tail []queued // by id
}

// Query asks for the documents of some kinds that have all of some terms.
type Query struct {
	Kinds Kind
	// Terms are quickest with the rarest first.
	Terms []Term
	// From and Before bound the ids: From ≤ id < Before. A zero Before is no bound.
	From, Before uuid.UUID
	OldestFirst  bool
}

// Read passes a view to use.
func Read(ctx context.Context, pool *pgxpool.Pool, use func(*View) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		v := &View{DB: tx}
		rows, _ := tx.Query(ctx, "SELECT documents FROM search_queue")
		var row []byte
		_, err := pgx.ForEachRow(rows, []any{&row}, func() (err error) {
			v.tail, err = appendQueued(v.tail, row)
			return err
		})
		if err != nil {
			return err
		}
		slices.SortFunc(v.tail, func(a, b queued) int { return compareIDs(a.ID, b.ID) })
		return use(v)
	})
}

// Prefetch reads in one round trip what Find would read for each of many rare terms.
func (v *View) Prefetch(ctx context.Context, terms ...Term) error { return ctx.Err() }

// Find yields the matches in the order of their ids, newest first unless the
// query says otherwise. It reads no further than the loop goes. An error ends it.
func (v *View) Find(_ context.Context, q Query) iter.Seq2[Hit, error] {
	return func(yield func(Hit, error) bool) {
		order := slices.Backward(v.tail)
		if q.OldestFirst {
			order = slices.All(v.tail)
		}
		for _, d := range order {
			inRange := compareIDs(q.From, d.ID) <= 0 && (q.Before == uuid.Nil || compareIDs(d.ID, q.Before) < 0)
			if inRange && d.Kind&q.Kinds != 0 && !slices.ContainsFunc(q.Terms, func(t Term) bool { return !d.terms.has(t) }) && !yield(d.Hit, nil) {
				return
			}
		}
	}
}
