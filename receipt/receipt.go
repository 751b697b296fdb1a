package receipt

import "errors"

// Receipt is a signed payload in its envelope. Treat it as read-only.
//
// One that came in a bundle may be malformed. Err then says why, and the
// fields hold what it claims, as far as they could be read.
type Receipt struct {
	Draft
	KeyID     KeyID
	Signature Signature

	envelope string
	fault    error
}

// Parse reads one receipt, and refuses a malformed one.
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
	r.envelope, r.fault = envelope.raw, d.fault
}

// Err returns why the receipt is malformed, or nil.
func (r *Receipt) Err() error {
	if r == nil || r.envelope == "" {
		return errors.New("the receipt was neither parsed nor sealed")
	}
	return r.fault
}

// JSON returns the receipt exactly as it was presented.
func (r *Receipt) JSON() string { return r.envelope }

// MarshalJSON returns the receipt as it was presented.
func (r Receipt) MarshalJSON() ([]byte, error) { return []byte(r.envelope), nil }

// UnmarshalJSON reads any strict JSON value; Err says whether it is a receipt.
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
