package ledger

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// Packed is a bundle's JSON, compressed without loss to about a third of its size. Size is what
// mostly determines PostgreSQL's cost for a verdict. Half of a bundle is random hex, which fast
// compressors cannot shrink, so the hex is decoded and stored apart from the rest:
//
//	uvarint(len(raw)) raw s2(text)
//
// Each byte 0x01 in text, which JSON cannot hold, stands for the next 8 bytes
// of raw as 16 lower-case hex digits. Empty input packs to an empty value.
type Packed []byte

const (
	hexMark  = 0x01
	hexBytes = 8
	hexRun   = 2 * hexBytes
)

var errPacking = errkind.Damaged.Errorf("the receipts cannot be unpacked")

// hexValues maps each lower-case hex digit to its value, and every other byte to 0xFF.
var hexValues = func() (values [256]byte) {
	for b := range values {
		values[b] = byte(bytes.IndexByte([]byte("0123456789abcdef"), byte(b)))
	}
	return values
}()

type packBuffers struct{ whole, text, raw, compressed []byte }

var packPool = sync.Pool{New: func() any { return new(packBuffers) }}

// Pack compresses a bundle. The input must be valid JSON, which never contains hexMark.
func Pack(valid []byte) Packed {
	b := packPool.Get().(*packBuffers)
	defer b.release()
	return b.pack(valid)
}

// release returns the buffers to the pool, unless an unusually large bundle has grown them.
func (b *packBuffers) release() {
	if cap(b.whole)+cap(b.text)+cap(b.raw) <= 512<<10 {
		packPool.Put(b)
	}
}

func (b *packBuffers) pack(valid []byte) Packed {
	if len(valid) == 0 {
		return Packed{}
	}
	text := b.text[:0]
	raw := b.raw[:0]
	copied := 0
	for at := 0; at+hexRun <= len(valid); {
		// Test the next 16 bytes from last to first. At a byte that is not hex, the scan can
		// skip past it, so plain text is crossed quickly.
		run := (*[hexRun]byte)(valid[at:])
		word := uint64(0)
		left := hexRun
		for ; left > 0 && hexValues[run[left-1]] < 16; left-- {
			word = word>>4 | uint64(hexValues[run[left-1]])<<60
		}
		if left > 0 {
			at += left
			continue
		}
		text = append(append(text, valid[copied:at]...), hexMark)
		raw = binary.BigEndian.AppendUint64(raw, word)
		at += hexRun
		copied = at
	}
	b.text = append(text, valid[copied:]...)
	b.raw = raw
	b.compressed = s2.Encode(b.compressed[:cap(b.compressed)], b.text)
	packed := make(Packed, 0, binary.MaxVarintLen32+len(raw)+len(b.compressed))
	packed = append(append(binary.AppendUvarint(packed, uint64(len(raw))), raw...), b.compressed...)
	return packed
}

// split returns the two parts of a value that is not empty, and the length of its text.
func (p Packed) split() (raw, compressed []byte, textBytes int, err error) {
	size, header := binary.Uvarint(p)
	if header <= 0 || size > uint64(len(p)-header) {
		return nil, nil, 0, errPacking
	}
	raw, compressed = p[header:header+int(size)], p[header+int(size):]
	// A damaged length must not allocate gigabytes. The limit is well above a request's,
	// because evidence files add indentation.
	textBytes, err = s2.DecodedLen(compressed)
	if err != nil || textBytes > 16*api.MaxBodyBytes {
		return nil, nil, 0, errPacking
	}
	return raw, compressed, textBytes, nil
}

// size returns the length of what JSON returns, without unpacking it.
func (p Packed) size() int {
	// A value that cannot be split has no JSON, and is reported when it is unpacked.
	raw, _, textBytes, _ := p.split()
	return textBytes + len(raw)/hexBytes*(hexRun-1)
}

// JSON returns the bytes that were packed, or an errkind.Damaged error.
func (p Packed) JSON() ([]byte, error) {
	if len(p) == 0 {
		return nil, nil
	}
	raw, compressed, _, err := p.split()
	if err != nil {
		return nil, err
	}
	text, err := s2.Decode(nil, compressed)
	if err != nil || hexBytes*bytes.Count(text, []byte{hexMark}) != len(raw) {
		return nil, errPacking
	}
	unpacked := make([]byte, 0, len(text)+2*len(raw))
	for plain := range bytes.SplitSeq(text, []byte{hexMark}) {
		next := min(hexBytes, len(raw))
		unpacked = hex.AppendEncode(append(unpacked, plain...), raw[:next])
		raw = raw[next:]
	}
	return unpacked, nil
}

// Decode unpacks and parses the bundle. If p is empty, it leaves into unchanged. Errors are
// errkind.Damaged.
func (p Packed) Decode(into *receipt.Bundle) error {
	text, err := p.JSON()
	if err != nil || len(p) == 0 {
		return err
	}
	if err := into.UnmarshalJSON(text); err != nil {
		return errkind.Damaged.Errorf("the receipts cannot be parsed: %v", err)
	}
	return nil
}
