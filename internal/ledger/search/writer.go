package search

import (
	"cmp"
	"context"
	"math/bits"
	"slices"

	"github.com/verifierd/verifierd/internal/postgres"
)

// writeBatchBytes is how many bytes of pages a writer buffers before it sends them to the
// database.
const writeBatchBytes = 512 << 10

// A writer builds a segment. Call addHit for every document in order of id, then addTerm for
// every term in order, and then finish.
type writer struct {
	segment
	tx *postgres.Tx

	open    [sectionsEnd]page // still being filled
	keys    []int64           // of the pages that are full, and not yet sent
	pages   [][]byte
	pending int // the total size of pages
	scratch []byte
}

type page struct {
	key  int64
	data []byte
}

// newWriter allocates a segment id. terms only decides the number of term pages, so an
// estimate is enough.
func newWriter(ctx context.Context, tx *postgres.Tx, level int, size, terms int64) (*writer, error) {
	w := &writer{tx: tx, segment: segment{level: level, size: size, bucketBits: min(bits.Len64(uint64(terms/termsPerPage)), pageBits)}}
	db, err := tx.Querier(ctx)
	if err != nil {
		return nil, err
	}
	return w, db.QueryRow(ctx, "SELECT nextval(pg_get_serial_sequence('search_segments', 'id'))").Scan(&w.id)
}

// openPage returns the page with this key, to append to. If the section had another page open,
// it closes that one.
func (w *writer) openPage(in section, key int64) *page {
	open := &w.open[in]
	if open.key != key {
		w.close(open)
		*open = page{key, make([]byte, 0, 2048)}
	}
	return open
}

func (w *writer) close(p *page) {
	if len(p.data) > 0 {
		w.keys = append(w.keys, p.key)
		w.pages = append(w.pages, p.data)
		w.pending += len(p.data)
	}
}

func (w *writer) sendIfFull(ctx context.Context) error {
	if w.pending < writeBatchBytes {
		return nil
	}
	return w.send(ctx)
}

func (w *writer) send(ctx context.Context) error {
	w.tx.Queue("INSERT INTO search_pages (key, data) SELECT unnest($1::bigint[]), unnest($2::bytea[])", w.keys, w.pages)
	w.keys = nil
	w.pages = nil
	w.pending = 0
	return w.tx.Flush(ctx)
}

func (w *writer) addHit(ctx context.Context, hit *Hit) error {
	if w.documents == 0 {
		w.first = hit.ID
	}
	if w.documents%hitsPerPage == 0 {
		fences := w.openPage(fenceSection, w.key(fenceSection, 0))
		fences.data = append(fences.data, hit.ID[:]...)
	}
	number := w.documents / hitsPerPage
	withoutSummary := Hit{ID: hit.ID, Kind: hit.Kind}
	hits := w.openPage(hitSection, w.key(hitSection, number))
	hits.data = withoutSummary.appendTo(hits.data)
	summaries := w.openPage(summarySection, w.key(summarySection, number))
	summaries.data = hit.appendTo(summaries.data)
	w.last = hit.ID
	w.documents++
	return w.sendIfFull(ctx)
}

func (w *writer) addTerm(ctx context.Context, term Term, postings []posting) error {
	terms := w.openPage(termSection, w.termKey(term))
	w.scratch = encodePostings(w.scratch[:0], postings)
	terms.data = termEntry{term, w.scratch}.appendTo(terms.data)
	w.terms++
	return w.sendIfFull(ctx)
}

func (w *writer) finish(ctx context.Context) error {
	for i := range w.open {
		w.close(&w.open[i])
	}
	w.tx.Queue(`INSERT INTO search_segments (id, level, documents, terms, size, bucket_bits, first_id, last_id)
		OVERRIDING SYSTEM VALUE VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		w.id, w.level, w.documents, w.terms, w.size, w.bucketBits, postgres.UUID(w.first), postgres.UUID(w.last))
	return w.send(ctx)
}

// writeSegment makes a segment of documents from the queue, which are in the order of their ids.
func writeSegment(ctx context.Context, tx *postgres.Tx, documents []queued, size int64) error {
	occurrences := invert(documents)
	var terms int64
	for i := range occurrences {
		if i == 0 || occurrences[i].term != occurrences[i-1].term {
			terms++
		}
	}
	w, err := newWriter(ctx, tx, 0, size, terms)
	if err != nil {
		return err
	}
	for i := range documents {
		if err := w.addHit(ctx, &documents[i].Hit); err != nil {
			return err
		}
	}
	var postings []posting
	for i, o := range occurrences {
		postings = append(postings, o.posting)
		if i+1 == len(occurrences) || occurrences[i+1].term != o.term {
			if err := w.addTerm(ctx, o.term, postings); err != nil {
				return err
			}
			postings = postings[:0]
		}
	}
	return w.finish(ctx)
}

// An occurrence says that one document has one term.
type occurrence struct {
	term    Term
	posting posting
}

// invert returns one occurrence for each distinct term of each document, sorted by term and
// then by posting. It first distributes them into buckets by their leading bits, as a counting
// sort does, which leaves only a few to sort in each bucket.
func invert(documents []queued) []occurrence {
	shift := 64 - min(bits.Len(uint(len(documents)))+4, 16) // about 16 buckets for each document
	ends := make([]int32, 1<<(64-shift)+1)
	for i := range documents {
		for terms, offset := documents[i].terms, 0; offset < len(terms); offset += termBytes {
			ends[terms.at(offset)>>shift+1]++
		}
	}
	for bucket := 1; bucket < len(ends); bucket++ {
		ends[bucket] += ends[bucket-1]
	}
	occurrences := make([]occurrence, ends[len(ends)-1])
	for i := range documents {
		for terms, offset := documents[i].terms, 0; offset < len(terms); offset += termBytes {
			term := terms.at(offset)
			occurrences[ends[term>>shift]] = occurrence{term, newPosting(i, documents[i].Kind)}
			ends[term>>shift]++
		}
	}
	var start int32
	for _, end := range ends {
		if end-start > 1 {
			slices.SortFunc(occurrences[start:end], func(a, b occurrence) int {
				return cmp.Or(cmp.Compare(a.term, b.term), cmp.Compare(a.posting, b.posting))
			})
		}
		start = end
	}
	return slices.Compact(occurrences)
}
