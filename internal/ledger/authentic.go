package ledger

import (
	"crypto/sha256"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// An Authenticator checks a row's MAC, and reports an invalid one to the operator.
type Authenticator interface {
	Authentic(mac []byte, kind rowauth.Kind, fields ...[]byte) bool
}

// macFields lists what a verdict's MAC covers. It covers the receipts indirectly, through their
// digest in the inputs, so that a search can check the MAC without reading them.
func macFields(id uuid.UUID, consumer string, answer, inputsSHA256 []byte) [][]byte {
	return [][]byte{id[:], []byte(consumer), answer, inputsSHA256}
}

func (v *Verdict) macFields() [][]byte {
	inputsSHA256 := sha256.Sum256(v.Inputs)
	return macFields(v.ID, v.Consumer, v.Answer, inputsSHA256[:])
}

// isAuthentic reports whether a row of the verdicts table was written by a replica. A row
// without a MAC counts as authentic: it must come from an older release, because the database
// now refuses such rows.
func isAuthentic(macs Authenticator, mac []byte, fields [][]byte) bool {
	return mac == nil || macs.Authentic(mac, rowauth.Verdict, fields...)
}
