package search

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
)

// cacheBytes is the size at which a view empties its cache of pages.
const cacheBytes = 8 << 20

// beginView starts a view's transaction. Sequential scans are off, so that a plan that was
// cached while a table was empty still uses the table's index. The idle timeout stops a
// disconnected replica from holding back vacuum.
const beginView = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
	SET LOCAL enable_seqscan = off;
	SET LOCAL jit = off;
	SET LOCAL idle_in_transaction_session_timeout = '30s'`

// View is the index as of one database snapshot. It is not safe for concurrent use.
type View struct {
	// DB reads in the same snapshot. It may be used while a Find is under way.
	DB postgres.Querier
	// Rebuild is nil unless a rebuild is under way.
	Rebuild *Rebuild

	queue    queueRows
	segments segmentRows
	cache    map[int64][]byte
	cached   int // bytes
}

// Read calls use with a view of the index, in a read-only transaction, and returns use's
// error. The view is valid only until use returns.
func Read(ctx context.Context, pool *pgxpool.Pool, use func(*View) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: beginView}, func(tx pgx.Tx) error {
		v, err := openView(ctx, tx)
		if err != nil {
			return err
		}
		return use(v)
	})
}

func openView(ctx context.Context, db postgres.Querier) (*View, error) {
	v := &View{DB: db, cache: map[int64][]byte{}}
	batch := &pgx.Batch{}
	batch.Queue("SELECT documents FROM search_queue ORDER BY id").Query(v.queue.read)
	batch.Queue(selectSegments).Query(v.segments.read)
	queueRebuildState(batch.Queue, &v.Rebuild)
	if err := db.SendBatch(ctx, batch).Close(); err != nil {
		return nil, fmt.Errorf("open the search index: %w", err)
	}
	return v, nil
}

// Prefetch caches, in two round trips, the pages that Find would read for each of the terms
// within the bounds of a query. It suits up to about a hundred rare terms. If the query has no
// kinds, it caches only the postings and not the hits.
func (v *View) Prefetch(ctx context.Context, within Query, terms ...Term) error {
	// Pages beyond the cache's size would be evicted before they were used.
	const pagesThatFit = cacheBytes / (termsPerPage * 16)
	var segments []*segment
	var keys []int64
	for _, s := range v.segments {
		if within.bounds().overlaps(s.first, s.last) {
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
		// Errors are ignored here because Find reports them. A common term's hits are left for
		// Find to read as it needs them.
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

// rarePostingBytes is the encoded size up to which a term counts as rare. It fits a handful of
// postings.
const rarePostingBytes = 8

// pages returns the page for each key, from the cache where possible. A page that does not
// exist is empty.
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
			v.cache[key] = page
			v.cached += len(page)
			return nil
		}); err != nil {
			return nil, fmt.Errorf("read pages of the search index: %w", err)
		}
	}
	pages := make([][]byte, len(keys))
	for i, key := range keys {
		pages[i] = v.cache[key]
	}
	return pages, ctx.Err()
}
