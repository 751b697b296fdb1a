package search

import "context"

// Count returns the number of matches. It counts postings, and reads hits only at the ends of the
// query's range of ids.
func (v *View) Count(ctx context.Context, q Query) (count int64, err error) {
	q.Summaries = false
	f := v.newFinder(q)
	f.segments = maxSegments
	for _, r := range f.runs {
		if !r.searched {
			if err := f.search(ctx); err != nil {
				return 0, err
			}
		}
		count += int64(len(r.hits))
		if len(r.postings) > 0 && !r.isWithinBounds() {
			for _, first := range []bool{true, false} {
				if len(r.postings) == 0 {
					break
				}
				hits, err := f.hitsOf(ctx, r, [][]posting{r.takePage(first)})
				if err != nil {
					return 0, err
				}
				count += int64(len(hits))
			}
		}
		count += int64(len(r.postings))
		r.postings = nil
	}
	return count, nil
}
