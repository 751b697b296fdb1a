package api

import (
	"bytes"
	"encoding/hex"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/receipt"
)

// typicalLinkBytes is a little more than most links take as JSON.
const typicalLinkBytes = 320

// AppendJSON appends the bytes that json.Marshal returns for the verdict. It is several times
// faster for a long chain, because it writes the links without reflection.
func (v *Verdict) AppendJSON(dst []byte) ([]byte, error) {
	rest := *v
	rest.Chain = nil
	encoded, err := json.Marshal(&rest)
	if err != nil {
		return nil, err
	}
	// No string comes before the chain, so the first bracket is its own.
	split := bytes.IndexByte(encoded, '[') + 1
	dst = append(slices.Grow(dst, len(encoded)+typicalLinkBytes*len(v.Chain)), encoded[:split]...)
	for i := range v.Chain {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst, err = v.Chain[i].appendJSON(dst)
		if err != nil {
			return nil, err
		}
	}
	return append(dst, encoded[split:]...), nil
}

func (l *Link) appendJSON(dst []byte) ([]byte, error) {
	w := objectWriter{out: append(dst, '{')}
	w.text(`"consent":`, string(l.Consent))
	w.text(`"deployer":`, l.Deployer)
	w.text(`"design":`, string(l.Design))
	w.text(`"instance_id":`, l.InstanceID)
	if l.KeyID != (receipt.KeyID{}) {
		w.hex(`"key_id":`, l.KeyID[:])
	}
	if l.ReceiptID != (receipt.Hash{}) {
		w.hex(`"receipt_id":`, l.ReceiptID[:])
	}
	w.text(`"system_id":`, l.SystemID)
	return append(bytes.TrimSuffix(w.out, []byte{','}), '}'), w.err
}

// An objectWriter appends members, each followed by a comma, and keeps the first error.
type objectWriter struct {
	out []byte
	err error
}

// text appends a member unless its value is empty.
func (w *objectWriter) text(name, value string) {
	if value == "" || w.err != nil {
		return
	}
	w.out, w.err = jsontext.AppendQuote(append(w.out, name...), value)
	w.out = append(w.out, ',')
}

func (w *objectWriter) hex(name string, value []byte) {
	w.out = append(append(w.out, name...), '"')
	w.out = append(hex.AppendEncode(w.out, value), '"', ',')
}
