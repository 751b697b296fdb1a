package search

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/verifierd/verifierd/receipt"
)

// Field is an attribute that documents can be found by. Its values are hashed into stored
// terms, so they must not change.
type Field byte

// The fields. The value of an id or a digest is its raw bytes.
const (
	Consumer     Field = 'c' // or depositor
	Reason       Field = 'r'
	Deployer     Field = 'd'
	SystemID     Field = 's'
	KeyID        Field = 'k' // of a signer or a third-party co-signer
	ReceiptID    Field = 'i'
	OutputHash   Field = 'o'
	RequestID    Field = 'q'
	TraceID      Field = 't'
	TenantID     Field = 'n'
	ActorID      Field = 'a'
	Tool         Field = 'l'
	Reference    Field = 'f'
	FailedPolicy Field = 'p'
	// FailedDeployer is the deployer that is named by the receipt at which a rejection failed.
	FailedDeployer Field = 'e'

	outsideReceipt Field = 'x'
	ofKind         Field = 'y'
)

// Term is a 64-bit hash of one value of one field. The index stores terms instead of values.
type Term uint64

// Term returns the term for a value. The hash is SHA-256, so that it is impractical to choose
// a value whose term equals that of somebody else's value.
func (f Field) Term(value string) Term {
	var buf [1 + receipt.MaxNameBytes]byte
	sum := sha256.Sum256(append(append(buf[:0], byte(f)), value...))
	return Term(binary.BigEndian.Uint64(sum[:]))
}

// Holding returns the term of the documents whose bundle contains a receipt.
func Holding(id receipt.Hash) Term { return ReceiptID.Term(string(id[:])) }

// Naming returns the term of the deposits that refer to a receipt, as prev_hash or in
// depends_on, without containing it. An accepted verdict contains every receipt that it refers
// to, so it never has such a term.
func Naming(id receipt.Hash) Term { return outsideReceipt.Term(string(id[:])) }

// Partial is the term of the deposits whose chain starts below its root. Only they can refer
// to a receipt that they do not contain.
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

// Every document has the term everything and the term for its kind. They serve queries that
// have no terms of their own.
var (
	everything = ofKind.Term("")
	kindTerms  = map[Kind]Term{Accepted: ofKind.Term("accepted"), Rejected: ofKind.Term("rejected"), Deposit: ofKind.Term("deposit")}
)
