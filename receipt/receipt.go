package receipt

import "errors"

// Receipt is a payload with its signature and the id of the signing key. Treat it as
// read-only.
//
// A receipt that was read by an UnmarshalJSON method may be malformed. [Receipt.Err]
// then says why, and the fields hold as much as could be read.
type Receipt struct {
	Draft
	KeyID     KeyID
	Signature Signature

	envelope string
	fault    error
}

// Parse reads one receipt from JSON, and returns an error if it is malformed. It
// does not verify the signature.
func Parse(data []byte) (*Receipt, error) {
	r := new(Receipt)
	if err := r.UnmarshalJSON(data); err != nil {
		return nil, err
	}
	if r.fault != nil {
		return nil, r.fault
	}
	return r, nil
}

func (r *Receipt) readEnvelope(d *document) {
	envelope := d.next()
	if envelope.raw[0] != '{' {
		d.fault = errors.New("a receipt must be an object with payload, signature_hex and key_id")
	}
	members := envelope.object()
	r.read(members.need("payload"))
	members.need("signature_hex").hex(r.Signature[:])
	members.need("key_id").hex(r.KeyID[:])
	members.refuseOthers()
	r.envelope = envelope.raw
	r.fault = d.fault
}

// Err returns why the receipt is malformed, or nil.
func (r *Receipt) Err() error {
	if r == nil || r.envelope == "" {
		return errors.New("the receipt was neither parsed nor sealed")
	}
	return r.fault
}

// JSON returns the exact text that the receipt was parsed from, or that [Draft.Seal]
// wrote.
func (r *Receipt) JSON() string { return r.envelope }

// MarshalJSON returns the same text as [Receipt.JSON].
func (r Receipt) MarshalJSON() ([]byte, error) { return []byte(r.envelope), nil }

// UnmarshalJSON returns an error only for invalid JSON. Call [Receipt.Err]
// afterwards to learn whether the value is a well-formed receipt.
func (r *Receipt) UnmarshalJSON(data []byte) error {
	d, err := validate(data)
	if err != nil {
		return err
	}
	defer d.close()
	*r = Receipt{}
	r.readEnvelope(d)
	return nil
}
