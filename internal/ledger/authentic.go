package ledger

import (
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// An Authenticator checks a row's MAC, and raises the alarm if it is not valid.
type Authenticator interface {
	Authentic(mac []byte, kind rowauth.Kind, fields ...[]byte) bool
}

// macFields lists what a verdict's MAC covers, which is all that a search shows
// of it. Its inputs and receipts are bound by its leaf in the log.
func macFields(id uuid.UUID, consumer string, answer []byte) [][]byte {
	return [][]byte{id[:], []byte(consumer), answer}
}

// IsAuthentic reports whether a replica wrote a row of verdicts. A row without a
// MAC is from an older release, since the database refuses such rows now.
func IsAuthentic(macs Authenticator, mac []byte, id uuid.UUID, consumer string, answer []byte) bool {
	return mac == nil || macs.Authentic(mac, rowauth.Verdict, macFields(id, consumer, answer)...)
}
