// Package search is the index of verdicts and deposits.
//
// A commit only queues its documents, in one row. An Indexer later turns the
// queue into immutable segments, and merges those. A View reads queue and
// segments in one snapshot, so whatever has committed is found.
package search

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/verifierd/verifierd/receipt"
)

// Field is something that documents are found by. The values are stored, and must not change.
type Field byte

// The fields. The value of an id or a digest is its raw bytes.
const (
	Consumer   Field = 'c' // or depositor
	Reason     Field = 'r'
	Deployer   Field = 'd'
	SystemID   Field = 's'
	KeyID      Field = 'k' // of a signer or a witness
	ReceiptID  Field = 'i'
	OutputHash Field = 'o'
	RequestID  Field = 'q'
	TraceID    Field = 't'
	TenantID   Field = 'n'
	ActorID    Field = 'a'
	Tool       Field = 'l'
	Reference  Field = 'f'

	outsideReceipt Field = 'x'
	ofKind         Field = 'y'
)

// Term stands for one value of one field.
type Term uint64

// Term returns the term for a value. The hash is SHA-256 so that nobody can
// choose a value that passes for another's.
func (f Field) Term(value string) Term {
	var buf [1 + receipt.MaxNameBytes]byte
	sum := sha256.Sum256(append(append(buf[:0], byte(f)), value...))
	return Term(binary.BigEndian.Uint64(sum[:]))
}

// Holding finds the documents whose bundle holds a receipt.
func Holding(id receipt.Hash) Term { return ReceiptID.Term(string(id[:])) }

// Naming finds the deposits that lack a receipt, but hold one that names it as
// prev_hash or in depends_on. An accepted verdict holds all that it names.
func Naming(id receipt.Hash) Term { return outsideReceipt.Term(string(id[:])) }

// Partial finds the deposits that start below their root. Only they can name a receipt that they lack.
var Partial = ofKind.Term("partial")

// Kind says what a document is. In a query, kinds combine with |.
type Kind byte

// The kinds.
const (
	Accepted Kind = 1 << iota
	Rejected
	Deposit

	Verdicts = Accepted | Rejected
	Evidence = Accepted | Deposit
)

// Every document has these two terms, for queries that have no other.
var (
	everything = ofKind.Term("")
	kindTerms  = map[Kind]Term{Accepted: ofKind.Term("accepted"), Rejected: ofKind.Term("rejected"), Deposit: ofKind.Term("deposit")}
)
