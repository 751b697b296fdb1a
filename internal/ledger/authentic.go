package ledger

import (
	"crypto/sha256"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/errkind"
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

// authenticate reports whether the row is authentic, and remembers whether it has a MAC.
func (v *Verdict) authenticate(macs Authenticator, mac []byte) bool {
	v.hasMAC = mac != nil
	return isAuthentic(macs, mac, v.macFields())
}

// CheckReceipts returns errkind.Damaged if the receipts of a row from Read are not those that
// its MAC vouches for.
func (v *Verdict) CheckReceipts() error {
	if !v.hasMAC {
		return nil // Nothing here vouches for an older release's row. Its leaf in the log does.
	}
	_, err := v.decodeChecked()
	return err
}

// decodeChecked is like Decode, but also requires the receipts to be those that the inputs record.
func (v *Verdict) decodeChecked() (*Decoded, error) {
	decoded, err := v.Decode()
	if err != nil {
		return nil, err
	}
	if !decoded.hasRecordedReceipts() {
		return nil, errkind.Damaged.Errorf("verdict %s is damaged: its stored receipts are not those that it was given on", v.ID)
	}
	return decoded, nil
}
