package search

import (
	"context"
	"iter"
	"slices"
	"sort"

	"github.com/google/uuid"
)

// Query asks for the documents of some kinds that have all of some terms.
type Query struct {
	Kinds Kind
	// Terms are quickest with the rarest first.
	Terms []Term
	// From and Before bound the ids: From ≤ id < Before. A zero Before is no bound.
	From, Before uuid.UUID
	OldestFirst  bool
	Summaries    bool
}

func (q *Query) overlaps(first, last uuid.UUID) bool {
	return compareIDs(last, q.From) >= 0 && (q.Before == uuid.Nil || compareIDs(first, q.Before) < 0)
}

// Reads start small, for a common term fills a page at once. They then grow,
// so that a rare term or a long answer takes few round trips.
const (
	growth                     = 4
	firstSegments, maxSegments = 4, 32
	firstHitPages, maxHitPages = 4, 256
	// readBytes keeps a read small where the documents are large.
	readBytes = 8 << 20
)

// A run is the matches that are left in one segment, or in the queue. It is
// worked out in stages, and only when it might hold the next hit.
type run struct {
	*segment
	next     uuid.UUID // none of its hits comes before this
	searched bool
	postings []posting // rising
	hits     []Hit     // in the query's order
	pages    int       // how many to read for the next hits
}

type finder struct {
	Query
	view     *View
	runs     []*run // by next
	segments int    // how many to search at once
}

// Find yields the matches in the order of their ids, newest first unless the
// query says otherwise. It reads little further than the loop goes. An error ends it.
func (v *View) Find(ctx context.Context, q Query) iter.Seq2[Hit, error] {
	return func(yield func(Hit, error) bool) {
		for f := v.newFinder(q); len(f.runs) > 0; f.reorder() {
			var err error
			switch r := f.runs[0]; {
			case !r.searched:
				err = f.search(ctx)
			case len(r.hits) == 0:
				err = f.readHits(ctx, r)
			default:
				if !yield(r.hits[0], nil) {
					return
				}
				r.hits = r.hits[1:]
			}
			if err != nil {
				yield(Hit{}, err)
				return
			}
		}
	}
}

func (v *View) newFinder(q Query) *finder {
	if len(q.Terms) == 0 {
		q.Terms = []Term{everything}
		if term, ok := kindTerms[q.Kinds]; ok {
			q.Terms[0] = term
		}
	}
	f := &finder{Query: q, view: v, segments: firstSegments}
	for _, s := range v.segments {
		if r := (&run{segment: s, next: s.last, pages: firstHitPages}); q.overlaps(s.first, s.last) {
			if q.OldestFirst {
				r.next = s.first
			}
			f.runs = append(f.runs, r)
		}
	}
	var hits []Hit
	for d := range v.queue.candidates(q.Terms[0]) {
		if d.Kind&q.Kinds != 0 && !slices.ContainsFunc(q.Terms, func(term Term) bool { return !d.terms.has(term) }) {
			hit := d.Hit
			if !q.Summaries {
				hit.Summary = nil
			}
			hits = append(hits, hit)
		}
	}
	if hits = f.arrange(hits); len(hits) > 0 {
		f.runs = append(f.runs, &run{next: hits[0].ID, searched: true, hits: hits})
	}
	slices.SortFunc(f.runs, f.compare)
	return f
}

func (f *finder) compare(a, b *run) int {
	if f.OldestFirst {
		return compareIDs(a.next, b.next)
	}
	return compareIDs(b.next, a.next)
}

// arrange turns hits with rising ids into those that the query wants, in its order.
func (f *finder) arrange(hits []Hit) []Hit {
	hits = slices.DeleteFunc(hits, func(hit Hit) bool { return !f.overlaps(hit.ID, hit.ID) })
	if !f.OldestFirst {
		slices.Reverse(hits)
	}
	return hits
}

// reorder moves the first run back to its place, or removes it if it is spent.
func (f *finder) reorder() {
	r := f.runs[0]
	if len(r.hits) > 0 {
		r.next = r.hits[0].ID
	} else if len(r.postings) == 0 {
		f.runs = f.runs[1:]
		return
	}
	for i := 1; i < len(f.runs) && f.compare(f.runs[i], r) < 0; i++ {
		f.runs[i-1], f.runs[i] = f.runs[i], r
	}
}

// search finds the postings of the next few segments, a term at a time.
func (f *finder) search(ctx context.Context) error {
	var runs []*run
	for _, r := range f.runs {
		if !r.searched && len(runs) < f.segments {
			r.searched, runs = true, append(runs, r)
		}
	}
	f.segments = min(f.segments*growth, maxSegments)
	var scratch []posting
	for step, term := range f.Terms {
		keys := make([]int64, len(runs))
		for i, r := range runs {
			keys[i] = r.termKey(term)
		}
		pages, err := f.view.pages(ctx, keys)
		if err != nil {
			return err
		}
		for i, r := range runs {
			encoded, err := postingsIn(pages[i], term)
			if err != nil {
				return err
			}
			if scratch, err = decodePostings(slices.Grow(scratch[:0], len(encoded)), encoded, f.Kinds); err != nil {
				return err
			}
			if step == 0 {
				r.postings = slices.Clone(scratch)
			} else {
				r.postings = intersect(r.postings, scratch)
			}
		}
		runs = slices.DeleteFunc(runs, func(r *run) bool { return len(r.postings) == 0 })
	}
	for _, r := range runs {
		if err := f.trim(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// intersect overwrites a.
func intersect(a, b []posting) []posting {
	both := a[:0]
	for _, p := range a {
		for len(b) > 0 && b[0] < p {
			b = b[1:]
		}
		if len(b) > 0 && b[0] == p {
			both = append(both, p)
		}
	}
	return both
}

// trim drops the postings of pages that lie outside the query's bounds.
func (f *finder) trim(ctx context.Context, r *run) error {
	if f.overlaps(r.first, r.first) && f.overlaps(r.last, r.last) {
		return nil
	}
	pages, err := f.view.pages(ctx, []int64{r.key(fenceSection, 0)})
	if err != nil {
		return err
	}
	fence := func(page int) uuid.UUID {
		if offset := page * len(r.last); offset+len(r.last) <= len(pages[0]) {
			return uuid.UUID(pages[0][offset:])
		}
		return r.last
	}
	if fence(0) != r.first {
		return errDamaged
	}
	r.postings = r.postings[sort.Search(len(r.postings), func(i int) bool { return f.overlaps(uuid.Nil, fence(r.postings[i].page()+1)) }):]
	r.postings = r.postings[:sort.Search(len(r.postings), func(i int) bool { return !f.overlaps(fence(r.postings[i].page()), uuid.Max) })]
	return nil
}

// readHits turns the run's next few pages of postings into hits.
func (f *finder) readHits(ctx context.Context, r *run) error {
	var groups [][]posting
	for len(r.postings) > 0 && len(groups) < r.pages {
		groups = append(groups, r.takePage(f.OldestFirst))
	}
	if !f.OldestFirst {
		slices.Reverse(groups)
	}
	r.pages = min(r.pages*growth, maxHitPages, 1+int(readBytes/hitsPerPage*int64(r.documents)/r.size))
	in := hitSection
	if f.Summaries {
		in = summarySection
	}
	keys := make([]int64, len(groups))
	for i, group := range groups {
		keys[i] = r.key(in, group[0].page())
	}
	pages, err := f.view.pages(ctx, keys)
	var hits []Hit
	for i := 0; i < len(groups) && err == nil; i++ {
		hits, err = appendHits(hits, pages[i], groups[i])
	}
	r.hits = f.arrange(hits)
	return err
}

// takePage removes the postings of the first page that has any, or of the last.
func (r *run) takePage(first bool) []posting {
	split := func(page int) ([]posting, []posting) {
		i, _ := slices.BinarySearch(r.postings, newPosting(page*hitsPerPage, 0))
		return r.postings[:i], r.postings[i:]
	}
	var taken []posting
	if first {
		taken, r.postings = split(r.postings[0].page() + 1)
	} else {
		r.postings, taken = split(r.postings[len(r.postings)-1].page())
	}
	return taken
}
