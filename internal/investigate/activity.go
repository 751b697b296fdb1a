package investigate

import (
	"context"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/ledger/search"
)

// Activity is how many verdicts there were lately.
type Activity struct {
	// Spans are oldest first. The last is still under way.
	Spans              []Span
	Accepted, Rejected int64
	Reasons            map[api.Reason]int64
}

// Span is the verdicts of one stretch of time.
type Span struct {
	Start              time.Time
	Accepted, Rejected int64
}

// Activity counts the verdicts in a number of spans that end with the one that
// holds now. A span is a whole number of minutes.
func (inv *Investigator) Activity(ctx context.Context, caller *auth.Principal, now time.Time, span time.Duration, spans int) (*Activity, error) {
	if onlyOwner(caller) != "" {
		return nil, errRespondersOnly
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
		// Another replica's clock may be ahead.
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
