package search

import (
	"encoding/binary"
	"errors"
)

var errDamaged = errors.New("the search index is damaged")

// A decoder reads stored bytes. After a fault it is empty, and reads zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

func (d *decoder) fail() { d.rest, d.err = nil, errDamaged }

// fixed reads a few bytes, and always returns that many.
func (d *decoder) fixed(size int) []byte {
	if size > len(d.rest) {
		d.fail()
		return make([]byte, size)
	}
	taken := d.rest[:size:size]
	d.rest = d.rest[size:]
	return taken
}

func (d *decoder) uvarint() uint64 {
	value, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return value
}

// sized reads what appendSized wrote, a whole number of units.
func (d *decoder) sized(unit int) []byte {
	size := d.uvarint()
	if size > uint64(len(d.rest)) || size%uint64(unit) != 0 {
		d.fail()
		return nil
	}
	return d.fixed(int(size))
}

func appendSized[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}
