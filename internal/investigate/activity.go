package investigate

import (
	"context"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/ledger/search"
)

// Activity holds counts of recent verdicts, over time and by reason.
type Activity struct {
	// Spans are oldest first. The last one has not ended yet.
	Spans              []Span
	Accepted, Rejected int64
	Reasons            map[api.Reason]int64
}

// Span holds the counts for one interval of time.
type Span struct {
	Start              time.Time
	Accepted, Rejected int64
}

// Activity counts the verdicts in consecutive intervals, the last of which contains now. There
// are spans intervals, each of length span, which must be a whole number of minutes. It is for
// responders and admins.
func (inv *Investigator) Activity(ctx context.Context, caller *auth.Principal, now time.Time, span time.Duration, spans int) (*Activity, error) {
	if err := auth.Responders.Authorize(caller); err != nil {
		return nil, err
	}
	since := now.UTC().Truncate(span).Add(-time.Duration(spans-1) * span)
	var counts map[search.Tally]int64
	err := inv.read(ctx, func(ctx context.Context, view *search.View) (err error) {
		counts, err = view.Counts(ctx, since, span)
		return err
	})
	if err != nil {
		return nil, err
	}
	activity := &Activity{Spans: make([]Span, spans), Reasons: map[api.Reason]int64{}}
	for i := range activity.Spans {
		activity.Spans[i].Start = since.Add(time.Duration(i) * span)
	}
	for tally, count := range counts {
		// Another replica's clock may be ahead, so counts from the future go into the last
		// span.
		in := &activity.Spans[min(int(tally.Start.Sub(since)/span), spans-1)]
		if tally.Reason == "" {
			in.Accepted += count
			activity.Accepted += count
		} else {
			in.Rejected += count
			activity.Rejected += count
			activity.Reasons[tally.Reason] += count
		}
	}
	return activity, nil
}
