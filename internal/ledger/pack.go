package ledger

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Packed is a bundle's JSON, byte for byte, in about a third of the space.
// What PostgreSQL spends on a verdict goes mostly by its size. Half of a bundle
// is random hex, on which fast compressors gain nothing, so that is set aside:
//
//	uvarint(len(raw)) raw s2(text)
//
// Each byte 0x01 in text, which JSON cannot hold, stands for the next 8 bytes
// of raw as 16 lower-case hex digits. Nothing packs to nothing.
type Packed []byte

const (
	hexMark  = 0x01
	hexBytes = 8
	hexRun   = 2 * hexBytes
)

var errPacking = errors.New("the receipts cannot be unpacked")

// hexValues holds 0xFF for all but the lower-case hex digits.
var hexValues = func() (values [256]byte) {
	for b := range values {
		values[b] = byte(bytes.IndexByte([]byte("0123456789abcdef"), byte(b)))
	}
	return values
}()

type packBuffers struct{ whole, text, raw, compressed []byte }

var packPool = sync.Pool{New: func() any { return new(packBuffers) }}

// Pack takes valid JSON.
func Pack(valid []byte) Packed {
	b := packPool.Get().(*packBuffers)
	defer b.release()
	return b.pack(valid)
}

func (b *packBuffers) release() {
	if cap(b.whole)+cap(b.text)+cap(b.raw) <= 512<<10 {
		packPool.Put(b)
	}
}

func (b *packBuffers) pack(valid []byte) Packed {
	if len(valid) == 0 {
		return Packed{}
	}
	text, raw, copied := b.text[:0], b.raw[:0], 0
	for at := 0; at+hexRun <= len(valid); {
		// From the far end, so that plain text is passed in long strides.
		run, word, left := (*[hexRun]byte)(valid[at:]), uint64(0), hexRun
		for ; left > 0 && hexValues[run[left-1]] < 16; left-- {
			word = word>>4 | uint64(hexValues[run[left-1]])<<60
		}
		if left > 0 {
			at += left
			continue
		}
		text, raw = append(append(text, valid[copied:at]...), hexMark), binary.BigEndian.AppendUint64(raw, word)
		at += hexRun
		copied = at
	}
	b.text, b.raw = append(text, valid[copied:]...), raw
	b.compressed = s2.Encode(b.compressed[:cap(b.compressed)], b.text)
	packed := make(Packed, 0, binary.MaxVarintLen32+len(raw)+len(b.compressed))
	packed = append(append(binary.AppendUvarint(packed, uint64(len(raw))), raw...), b.compressed...)
	return packed
}

// JSON returns what was packed.
func (p Packed) JSON() ([]byte, error) {
	if len(p) == 0 {
		return nil, nil
	}
	size, header := binary.Uvarint(p)
	if header <= 0 || size > uint64(len(p)-header) {
		return nil, errPacking
	}
	raw, compressed := p[header:header+int(size)], p[header+int(size):]
	// Evidence files add their own indentation, but no damaged row may ask for gigabytes.
	if length, err := s2.DecodedLen(compressed); err != nil || length > 16*api.MaxBodyBytes {
		return nil, errPacking
	}
	text, err := s2.Decode(nil, compressed)
	if err != nil || hexBytes*bytes.Count(text, []byte{hexMark}) != len(raw) {
		return nil, errPacking
	}
	unpacked := make([]byte, 0, len(text)+2*len(raw))
	for plain := range bytes.SplitSeq(text, []byte{hexMark}) {
		next := min(hexBytes, len(raw))
		unpacked, raw = hex.AppendEncode(append(unpacked, plain...), raw[:next]), raw[next:]
	}
	return unpacked, nil
}

// Decode parses the bundle, and leaves into as it is if nothing was kept.
func (p Packed) Decode(into *receipt.Bundle) error {
	text, err := p.JSON()
	if err != nil || len(p) == 0 {
		return err
	}
	return into.UnmarshalJSON(text)
}
