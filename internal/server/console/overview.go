package console

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/registry"
)

// overviewRows is the length of each list in the overview.
const overviewRows = 6

// A period is a length of time that ends now, divided into equal spans.
type period struct {
	Name, Label, Each string
	span              time.Duration
	spans             int
	layout            string
}

// End returns the end of the span that begins at start.
func (p period) End(start time.Time) time.Time { return start.Add(p.span) }

var periods = []period{
	{"1h", "Last hour", "minute", time.Minute, 60, "15:04"},
	{"24h", "24 hours", "half hour", 30 * time.Minute, 48, "15:04"},
	{"7d", "7 days", "three hours", 3 * time.Hour, 56, "Mon 15:04"},
}

type overviewPage struct {
	*investigate.Activity
	Period     period
	Periods    []period
	Since      string
	Charts     []chart
	Ticks      []tick
	Leading    []share
	Rejections api.Page[api.Verdict]
	Failures   *breakdown
	Changes    api.Page[api.Event]
}

// A chart is a bar chart of accepts or of rejections. Each has its own scale, since
// rejections would be invisible on the scale of accepts. All lengths are percentages.
type chart struct {
	Name, Href  string
	Total, Peak int64
	Bars        []bar
}

type bar struct {
	X, Y, Width, Height float64
	Title, Href         string
}

type tick struct {
	X     float64
	Label string
}

type share struct {
	Reason  api.Reason
	Count   int64
	Percent float64
}

func overview(v *visit) (err error) {
	if !v.MayReadEvidence() {
		return v.redirect(link("/keys"))
	}
	if !v.MayReadRegistry() {
		return v.redirect(link("/search"))
	}
	chosen := max(slices.IndexFunc(periods, func(p period) bool { return p.Name == v.Query.Get("period") }), 0)
	ctx := v.r.Context()
	few := registry.Paging{Limit: overviewRows}
	page := &overviewPage{Period: periods[chosen], Periods: periods}
	page.Activity, err = v.api.Investigator.Activity(ctx, v.Caller, v.now(), page.Period.span, page.Period.spans)
	if err != nil {
		return err
	}
	page.Since = page.Spans[0].Start.Format(time.RFC3339)
	rejections := url.Values{"accepted": {"false"}, "since": {page.Since}}
	page.Failures, err = v.breakDown(rejections, rejections)
	if err != nil {
		return err
	}
	page.Rejections, err = v.api.Investigator.Verdicts(ctx, v.Caller, rejections, few)
	if err != nil {
		return err
	}
	page.Changes, err = v.admitted.Snapshot.Events(v.Caller.Role, registry.EventFilter{}, few)
	if err != nil {
		return err
	}
	page.Charts = []chart{
		page.chart("accepted", "true", func(s investigate.Span) int64 { return s.Accepted }),
		page.chart("rejected", "false", func(s investigate.Span) int64 { return s.Rejected }),
	}
	for i := 0; i < len(page.Spans); i += len(page.Spans) / 4 {
		page.Ticks = append(page.Ticks, tick{100 * float64(i) / float64(len(page.Spans)), page.Spans[i].Start.Format(page.Period.layout)})
	}
	page.Leading = leading(page.Reasons)
	return v.render("overview", "Overview", page)
}

func (p *overviewPage) chart(name, accepted string, of func(investigate.Span) int64) chart {
	c := chart{Name: name, Href: link("/search", "accepted", accepted, "since", p.Since)}
	for _, span := range p.Spans {
		c.Total += of(span)
		c.Peak = max(c.Peak, of(span))
	}
	width := 100 / float64(len(p.Spans))
	for i, span := range p.Spans {
		if of(span) == 0 {
			continue
		}
		height := max(100*float64(of(span))/float64(c.Peak), 3) // The minimum keeps a single verdict visible.
		c.Bars = append(c.Bars, bar{
			X: float64(i) * width, Y: 100 - height, Width: width * 0.8, Height: height,
			Title: fmt.Sprintf("%s: %s %s", span.Start.Format(p.Period.layout), count(of(span)), name),
			Href:  link("/search", "accepted", accepted, "since", span.Start.Format(time.RFC3339), "until", p.Period.End(span.Start).Format(time.RFC3339)),
		})
	}
	return c
}

// leading returns the most frequent reasons, each with its count as a percentage of the
// largest.
func leading(counts map[api.Reason]int64) (shares []share) {
	reasons := slices.SortedFunc(maps.Keys(counts), func(a, b api.Reason) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	for _, reason := range reasons[:min(len(reasons), overviewRows)] {
		shares = append(shares, share{reason, counts[reason], 100 * float64(counts[reason]) / float64(counts[reasons[0]])})
	}
	return shares
}
