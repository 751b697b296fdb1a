package receipt

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Draft is an unsigned receipt: a payload with its canonical bytes. Treat it as
// read-only, because changing the Payload does not change the bytes.
type Draft struct {
	Payload
	// ID is the receipt id, which is the SHA-256 of the canonical bytes. It is zero for
	// a malformed payload that has no canonical form.
	ID Hash

	signed   []byte
	edgeSpan span
}

// NewDraft puts a payload in canonical form, ready to be signed. It returns an error
// if a verifier would reject the payload as malformed.
func NewDraft(payload *Payload) (*Draft, error) {
	encoded, err := json.Marshal(payload)
	if err != nil {
		return nil, err
	}
	return readDraft(openDocument(string(encoded)))
}

// ParseDraft reads the JSON of a payload without its envelope. It returns an error
// if a verifier would reject the payload as malformed.
func ParseDraft(payload []byte) (*Draft, error) {
	d, err := validate(payload)
	if err != nil {
		return nil, err
	}
	return readDraft(d)
}

func readDraft(d *document) (*Draft, error) {
	defer d.close()
	draft := new(Draft)
	draft.read(d.next())
	if d.fault != nil {
		return nil, d.fault
	}
	return draft, nil
}

func (d *Draft) read(payload field) {
	d.decode(payload)
	d.signed = payload.canonical(d.SchemaVersion)
	if d.signed != nil {
		d.ID = Sum(d.signed)
		d.edgeSpan = payload.doc.edgeSpan
	}
}

// SignedBytes returns the canonical bytes, which the caller must not change.
func (d *Draft) SignedBytes() []byte { return d.signed }

// MarshalJSON returns the canonical bytes.
func (d Draft) MarshalJSON() ([]byte, error) { return d.signed, nil }

// UnmarshalJSON reads a payload as [ParseDraft] does.
func (d *Draft) UnmarshalJSON(payload []byte) error {
	parsed, err := ParseDraft(payload)
	if err != nil {
		return err
	}
	*d = *parsed
	return nil
}

// AppendManifest appends the edge manifest to dst. That is the message that each
// co-signer signs to approve this draft as a child of the receipt with the id
// parent.
func (d *Draft) AppendManifest(dst []byte, parent Hash) []byte {
	dst = slices.Grow(dst, len(d.signed)+200)
	dst = append(dst, `{"child_payload_without_edge_signatures":`...)
	dst = d.appendWithEdgeSignatures(dst, nil)
	dst = append(dst, `,"domain":"com.cscloud2026.signed-dag.edge.v1","parent_payload_sha256":"`...)
	return append(hex.AppendEncode(dst, parent[:]), `"}`...)
}

// WithEdgeSignatures returns a copy of the draft with the co-signatures filled in,
// and so with a new ID. They must be in the order of ChainProof.CoSigners. It
// returns an error if the payload would exceed [MaxPayloadBytes].
func (d *Draft) WithEdgeSignatures(signatures []Signature) (*Draft, error) {
	cosigned := &Draft{Payload: d.Payload}
	cosigned.ChainProof.Signatures = slices.Clone(signatures)
	cosigned.signed = d.appendWithEdgeSignatures(make([]byte, 0, len(d.signed)+132*len(signatures)), signatures)
	if len(cosigned.signed) > MaxPayloadBytes {
		return nil, errTooLarge
	}
	cosigned.ID = Sum(cosigned.signed)
	cosigned.edgeSpan = span{d.edgeSpan.start, d.edgeSpan.end + len(cosigned.signed) - len(d.signed)}
	return cosigned, nil
}

func (d *Draft) appendWithEdgeSignatures(dst []byte, signatures []Signature) []byte {
	dst = append(dst, d.signed[:d.edgeSpan.start]...)
	dst = appendList(dst, signatures, func(dst []byte, s Signature) []byte {
		return append(hex.AppendEncode(append(dst, '"'), s[:]), '"')
	})
	return append(dst, d.signed[d.edgeSpan.end:]...)
}

// Seal returns the receipt made of this draft and a signature over its SignedBytes.
// It does not verify the signature.
func (d *Draft) Seal(key KeyID, signature Signature) *Receipt {
	envelope := `{"key_id":"` + key.String() + `","payload":` + string(d.signed) + `,"signature_hex":"` + signature.String() + `"}`
	return &Receipt{Draft: *d, KeyID: key, Signature: signature, envelope: envelope}
}

func appendList[T any](dst []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, item)
	}
	return append(dst, ']')
}

// validate opens a document for data, which must be exactly one JSON value with
// valid Unicode and no repeated member name. It skips a byte-order mark.
func validate(data []byte) (*document, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if !jsontext.Value(data).IsValid() {
		// Unmarshal is slower, but says what is wrong and where.
		return nil, fmt.Errorf("not valid JSON: %w", json.Unmarshal(data, new(jsontext.Value)))
	}
	return openDocument(string(data)), nil
}
