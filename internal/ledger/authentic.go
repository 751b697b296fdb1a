package ledger

import (
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// An Authenticator checks a row's MAC, and reports an invalid one to the operator.
type Authenticator interface {
	Authentic(mac []byte, kind rowauth.Kind, fields ...[]byte) bool
}

// macFields lists what a verdict's MAC covers, which is everything that a search shows of it.
// The verdict's leaf in the log protects its inputs and receipts.
func macFields(id uuid.UUID, consumer string, answer []byte) [][]byte {
	return [][]byte{id[:], []byte(consumer), answer}
}

// IsAuthentic reports whether a row of the verdicts table was written by a replica. A row
// without a MAC counts as authentic: it must come from an older release, because the database
// now refuses such rows.
func IsAuthentic(macs Authenticator, mac []byte, id uuid.UUID, consumer string, answer []byte) bool {
	return mac == nil || macs.Authentic(mac, rowauth.Verdict, macFields(id, consumer, answer)...)
}
