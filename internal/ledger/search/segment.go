package search

import (
	"encoding/binary"
	"math"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// A segment is an immutable index of a set of documents, which are numbered from 0 in the
// order of their ids. Its pages are rows of search_pages, in four sections.
type segment struct {
	id          int64
	level       int
	documents   int
	terms       int64
	size        int64
	bucketBits  int
	first, last uuid.UUID
	// supersededFrom is zero unless a rebuild is replacing the segment. Its documents from this id
	// on have then been indexed again, and no longer count.
	supersededFrom uuid.UUID
}

func (s *segment) isOutdated() bool { return s.supersededFrom != uuid.Nil }

type section int64

const (
	// A page of hits holds the id and kind of hitsPerPage documents.
	hitSection section = iota
	// A page of summaries repeats a page of hits, and adds the summaries. They can be large,
	// so only the queries that need them read this section.
	summarySection
	// A page of terms holds, in order, the terms whose leading bits equal the page's number.
	// Each term is followed by its postings.
	termSection
	// The single page of fence pointers holds the first id of each page of hits. It lets a
	// query skip the pages outside its time range.
	fenceSection
	sectionsEnd
)

const (
	hitsPerPage = 64
	// termsPerPage keeps most pages under the size at which PostgreSQL tries to compress them.
	termsPerPage = 128
	pageBits     = 24
	sectionBits  = 2
)

// key returns the primary key of a page in search_pages.
func (s *segment) key(in section, page int) int64 {
	return (s.id<<sectionBits+int64(in))<<pageBits | int64(page)
}

// termKey returns the key of the page that would hold a term. Terms are hashes and spread
// evenly, so their leading bits choose the page and no directory is needed.
func (s *segment) termKey(term Term) int64 { return s.key(termSection, int(term>>(64-s.bucketBits))) }

const selectSegments = `SELECT id, level, documents, terms, size, bucket_bits, first_id, last_id,
	coalesce(superseded_from, '00000000-0000-0000-0000-000000000000') FROM search_segments ORDER BY id`

type segmentRows []*segment

func (list *segmentRows) read(rows pgx.Rows) error {
	var s segment
	columns := []any{&s.id, &s.level, &s.documents, &s.terms, &s.size, &s.bucketBits, (*[16]byte)(&s.first), (*[16]byte)(&s.last), (*[16]byte)(&s.supersededFrom)}
	_, err := pgx.ForEachRow(rows, columns, func() error {
		*list = append(*list, new(s))
		return nil
	})
	return err
}

// A posting refers to one document of a segment. It packs the document's number with its kind,
// so that filtering by kind needs no further read.
type posting uint32

const kindBits = 3

func newPosting(number int, kind Kind) posting { return posting(number)<<kindBits | posting(kind) }

func (p posting) number() int { return int(p >> kindBits) }
func (p posting) kind() Kind  { return Kind(p & (1<<kindBits - 1)) }
func (p posting) page() int   { return p.number() / hitsPerPage }

// encodePostings appends postings, which must be in increasing order. Each is stored as a
// uvarint of its difference from the one before.
func encodePostings(dst []byte, postings []posting) []byte {
	var last posting
	for _, p := range postings {
		dst = binary.AppendUvarint(dst, uint64(p-last))
		last = p
	}
	return dst
}

// decodePostings appends to dst the encoded postings that are of the given kinds.
func decodePostings(dst []posting, encoded []byte, kinds Kind) ([]posting, error) {
	var last uint64
	for i := 0; i < len(encoded); {
		distance, size := uint64(encoded[i]), 1
		if distance >= 0x80 { // rare in the long lists, which are the ones that take time
			distance, size = binary.Uvarint(encoded[i:])
		}
		if size <= 0 || distance == 0 || distance > math.MaxUint32-last {
			return nil, errDamaged
		}
		i += size
		last += distance
		if p := posting(last); p.kind()&kinds != 0 {
			dst = append(dst, p)
		}
	}
	return dst, nil
}

// A termEntry is a term with its encoded postings.
type termEntry struct {
	term     Term
	postings []byte
}

func (e termEntry) appendTo(page []byte) []byte {
	return appendSized([]byte(termList(page).with(e.term)), e.postings)
}

func (d *decoder) termEntry() termEntry {
	return termEntry{termList(d.fixed(termBytes)).at(0), d.sized(1)}
}

// postingsIn returns a term's encoded postings, which are empty if the page lacks it.
func postingsIn(page []byte, term Term) ([]byte, error) {
	d := decoder{rest: page}
	for d.more() {
		if entry := d.termEntry(); entry.term == term {
			return entry.postings, d.err
		} else if entry.term > term {
			break
		}
	}
	return nil, d.err
}

// appendHits appends the hits that postings refer to. The postings must be in increasing
// order, and must all belong to this page.
func appendHits(hits []Hit, page []byte, postings []posting) ([]Hit, error) {
	d := decoder{rest: page}
	for position := 0; len(postings) > 0 && d.err == nil; position++ {
		if hit := d.hit(); position == postings[0].number()%hitsPerPage {
			hits = append(hits, hit)
			postings = postings[1:]
		}
	}
	return hits, d.err
}
