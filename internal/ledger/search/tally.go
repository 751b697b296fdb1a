package search

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
)

// Tally identifies one counter: the verdicts in one span of time that have one reason. The
// reason is empty for accepts.
type Tally struct {
	Start  time.Time // in UTC
	Reason api.Reason
}

func tally(documents []queued, since time.Time, span time.Duration) map[Tally]int64 {
	counts := map[Tally]int64{}
	for i := range documents {
		d := &documents[i]
		at := ledger.TimeOf(d.ID)
		if d.Kind != Deposit && !at.Before(since) {
			counts[Tally{at.Truncate(span), api.Reason(d.reason)}]++
		}
	}
	return counts
}

// addCounts queues the statement that adds documents to the per-minute counts, as they leave
// the queue.
func addCounts(tx *postgres.Tx, documents []queued) {
	addTallies(tx, tally(documents, time.Time{}, time.Minute))
}

func addTallies(tx *postgres.Tx, counts map[Tally]int64) {
	var minutes, verdicts []int64
	var reasons []string
	for key, count := range counts {
		minutes = append(minutes, key.Start.Unix())
		reasons = append(reasons, string(key.Reason))
		verdicts = append(verdicts, count)
	}
	tx.Queue(`INSERT INTO search_counts (minute, reason, verdicts)
		SELECT to_timestamp(unnest($1::bigint[])), unnest($2::text[]), unnest($3::bigint[])
		ON CONFLICT (minute, reason) DO UPDATE SET verdicts = search_counts.verdicts + excluded.verdicts`, minutes, reasons, verdicts)
}

// Counts returns the number of verdicts in each span from since onwards, without reading the
// verdicts. span must be a whole number of minutes, and since must be a multiple of it, as
// time.Time.Truncate gives.
func (v *View) Counts(ctx context.Context, since time.Time, span time.Duration) (map[Tally]int64, error) {
	counts := tally(v.queue.documents, since, span)
	rows, _ := v.DB.Query(ctx, `SELECT date_bin($2::bigint * interval '1 second', minute, $1::timestamptz), reason, sum(verdicts)::bigint
		FROM search_counts WHERE minute >= $1::timestamptz GROUP BY 1, 2`, since, int64(span.Seconds()))
	var key Tally
	var count int64
	_, err := pgx.ForEachRow(rows, []any{&key.Start, &key.Reason, &count}, func() error {
		counts[Tally{key.Start.UTC(), key.Reason}] += count
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read verdict counts: %w", err)
	}
	return counts, nil
}
