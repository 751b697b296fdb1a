package search

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
)

// cacheBytes is how much a view remembers before it starts afresh.
const cacheBytes = 8 << 20

// beginView keeps a plan that was cached while a table was empty on its index,
// and a replica that is cut off from holding back vacuum.
const beginView = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
	SET LOCAL enable_seqscan = off;
	SET LOCAL jit = off;
	SET LOCAL idle_in_transaction_session_timeout = '30s'`

// View is the index in one snapshot of the database. It is for one goroutine.
type View struct {
	// DB reads in the same snapshot. It may be used while a Find is under way.
	DB postgres.Querier

	queue    queueRows
	segments segmentRows
	cache    map[int64][]byte
	cached   int // bytes
}

// Read passes a view to use.
func Read(ctx context.Context, pool *pgxpool.Pool, use func(*View) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: beginView}, func(tx pgx.Tx) error {
		v, batch := &View{DB: tx, cache: map[int64][]byte{}}, &pgx.Batch{}
		batch.Queue("SELECT documents FROM search_queue ORDER BY id").Query(v.queue.read)
		batch.Queue(selectSegments).Query(v.segments.read)
		if err := tx.SendBatch(ctx, batch).Close(); err != nil {
			return err
		}
		return use(v)
	})
}

// Prefetch reads in two round trips what Find would read for each of a hundred or so rare terms,
// within the bounds of a query. With no kinds, it reads just where the terms occur.
func (v *View) Prefetch(ctx context.Context, within Query, terms ...Term) error {
	// What does not fit would be forgotten before it was used.
	const pagesThatFit = cacheBytes / (termsPerPage * 16)
	var segments []*segment
	var keys []int64
	for _, s := range v.segments {
		if within.overlaps(s.first, s.last) {
			segments = append(segments, s)
			for _, term := range terms {
				keys = append(keys, s.termKey(term))
			}
		}
	}
	pages, err := v.pages(ctx, keys[:min(len(keys), pagesThatFit)])
	if err != nil {
		return err
	}
	keys = keys[:0]
	for i, page := range pages {
		s := segments[i/len(terms)]
		// Find reports a damaged page, and reads a common term's hits as it needs them.
		if encoded, _ := postingsIn(page, terms[i%len(terms)]); len(encoded) <= rarePostingBytes {
			postings, _ := decodePostings(nil, encoded, within.Kinds)
			for _, p := range postings {
				keys = append(keys, s.key(fenceSection, 0), s.key(hitSection, p.page()))
			}
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	_, err = v.pages(ctx, keys[:min(len(keys), pagesThatFit/4)])
	return err
}

// rarePostingBytes hold a handful of postings.
const rarePostingBytes = 8

// pages returns the page for each key, which is empty if there is none.
func (v *View) pages(ctx context.Context, keys []int64) ([][]byte, error) {
	if v.cached > cacheBytes {
		clear(v.cache)
		v.cached = 0
	}
	var missing []int64
	for _, key := range keys {
		if _, ok := v.cache[key]; !ok {
			missing = append(missing, key)
		}
	}
	if len(missing) > 0 {
		rows, _ := v.DB.Query(ctx, `SELECT key, data FROM unnest($1::bigint[]) AS wanted (key)
			LEFT JOIN LATERAL (SELECT data FROM search_pages WHERE key = wanted.key LIMIT 1) AS page ON true`, missing)
		var key int64
		var page []byte
		if _, err := pgx.ForEachRow(rows, []any{&key, &page}, func() error {
			v.cache[key], v.cached = page, v.cached+len(page)
			return nil
		}); err != nil {
			return nil, err
		}
	}
	pages := make([][]byte, len(keys))
	for i, key := range keys {
		pages[i] = v.cache[key]
	}
	return pages, ctx.Err()
}
