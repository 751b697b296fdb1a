package packing

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"

	"github.com/klauspost/compress/s2"
)

// Unversioned is a bundle's JSON in the format that came before version 1. It is only read.
//
//	uvarint(len(raw)) raw s2(text)
//
// Each mark in text stands for the next 8 bytes of raw, as 16 lower-case hex digits. An empty
// value holds no JSON.
type Unversioned []byte

const bytesPerMark = 8

// split returns the two parts of a value that is not empty, and the length of its text.
func (p Unversioned) split() (raw, compressed []byte, textBytes int, err error) {
	size, header := binary.Uvarint(p)
	if header <= 0 || size > uint64(len(p)-header) {
		return nil, nil, 0, ErrDamaged
	}
	raw = p[header : header+int(size)]
	compressed = p[header+int(size):]
	textBytes, err = s2.DecodedLen(compressed)
	if err != nil || textBytes > maxTextBytes {
		return nil, nil, 0, ErrDamaged
	}
	return raw, compressed, textBytes, nil
}

// Size returns the length of what Unpack returns, without unpacking it.
func (p Unversioned) Size() int {
	// A value that cannot be split has no JSON, and is reported when it is unpacked.
	raw, _, textBytes, _ := p.split()
	return textBytes + len(raw)/bytesPerMark*(2*bytesPerMark-1)
}

// Unpack returns the bytes that were packed, or ErrDamaged.
func (p Unversioned) Unpack() ([]byte, error) {
	if len(p) == 0 {
		return nil, nil
	}
	raw, compressed, _, err := p.split()
	if err != nil {
		return nil, err
	}
	text, err := s2.Decode(nil, compressed)
	if err != nil || bytesPerMark*bytes.Count(text, []byte{mark}) != len(raw) {
		return nil, ErrDamaged
	}
	unpacked := make([]byte, 0, len(text)+2*len(raw))
	for plain := range bytes.SplitSeq(text, []byte{mark}) {
		next := min(bytesPerMark, len(raw))
		unpacked = hex.AppendEncode(append(unpacked, plain...), raw[:next])
		raw = raw[next:]
	}
	return unpacked, nil
}
