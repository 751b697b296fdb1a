package search

import (
	"context"

	"github.com/verifierd/verifierd/internal/postgres"
)

// scan calls use with each entry of one section of a segment, in order.
func scan[T any](ctx context.Context, db postgres.Querier, s *segment, in section, decode func(*decoder) T, use func(*T) error) error {
	// With one source, nothing is ever compared.
	return interleave(ctx, db, []*segment{s}, in, decode, nil, func(_ int, entry *T) error { return use(entry) })
}

// scanOccurrences calls use with each term of a segment, once for each document that has it. The
// posting's number is below s.documents.
func (s *segment) scanOccurrences(ctx context.Context, db postgres.Querier, use func(occurrence)) error {
	var postings []posting
	return scan(ctx, db, s, termSection, (*decoder).termEntry, func(entry *termEntry) (err error) {
		postings, err = decodePostings(postings[:0], entry.postings, Verdicts|Deposit)
		for _, p := range postings {
			if p.number() >= s.documents {
				return errDamaged
			}
			use(occurrence{entry.term, p})
		}
		return err
	})
}
