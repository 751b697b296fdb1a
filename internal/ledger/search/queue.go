package search

import (
	"cmp"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
)

// Enqueue queues the insertion of a commit group's documents.
func Enqueue(tx *postgres.Tx, documents []Document) {
	if row := slices.Concat(documents...); len(row) > 0 {
		tx.Queue("INSERT INTO search_queue (documents) VALUES ($1::bytea)", []byte(row))
	}
}

// A queued is a Document, decoded.
type queued struct {
	Hit
	reason []byte
	terms  termList
}

// queueRows is what some rows of the queue hold.
type queueRows struct {
	documents   []queued // by id
	rows, bytes int64

	lookups  int
	inverted []occurrence
}

func (q *queueRows) read(rows pgx.Rows) error {
	var row []byte
	_, err := pgx.ForEachRow(rows, []any{&row}, func() error { return q.add(row) })
	slices.SortFunc(q.documents, func(a, b queued) int { return compareIDs(a.ID, b.ID) })
	return err
}

func (q *queueRows) add(row []byte) error {
	q.rows, q.bytes = q.rows+1, q.bytes+int64(len(row))
	d := decoder{rest: row}
	for d.more() {
		q.documents = append(q.documents, queued{Hit: d.hit(), reason: d.sized(1), terms: d.sized(termBytes)})
	}
	return d.err
}

// scansBeforeInverting is about as many scans of the queue as take the time to invert it.
const scansBeforeInverting = 8

// candidates yields, in order, at least the documents that have a term.
func (q *queueRows) candidates(term Term) iter.Seq[*queued] {
	if q.lookups++; q.lookups == scansBeforeInverting {
		q.inverted = invert(q.documents)
	}
	return func(yield func(*queued) bool) {
		if q.lookups < scansBeforeInverting {
			for i := range q.documents {
				if !yield(&q.documents[i]) {
					return
				}
			}
			return
		}
		i, _ := slices.BinarySearchFunc(q.inverted, term, func(o occurrence, term Term) int { return cmp.Compare(o.term, term) })
		for ; i < len(q.inverted) && q.inverted[i].term == term; i++ {
			if !yield(&q.documents[q.inverted[i].posting.number()]) {
				return
			}
		}
	}
}
