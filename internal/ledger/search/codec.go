package search

import (
	"encoding/binary"

	"github.com/verifierd/verifierd/internal/errkind"
)

var errDamaged = errkind.Damaged.Errorf("the search index is damaged")

// A decoder reads stored bytes. After the first malformed value it sets err and returns only
// zeros, so a caller can read a whole entry and then check err once.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

func (d *decoder) fail() {
	d.rest = nil
	d.err = errDamaged
}

// fixed reads size bytes. If too few are left, it fails and returns size zeros.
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

// sized reads a value that appendSized wrote. Its length must be a multiple of unit.
func (d *decoder) sized(unit int) []byte {
	size := d.uvarint()
	if size > uint64(len(d.rest)) || size%uint64(unit) != 0 {
		d.fail()
		return nil
	}
	return d.fixed(int(size))
}

// appendSized appends a value, preceded by its length as a uvarint.
func appendSized[T string | []byte](dst []byte, value T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}
