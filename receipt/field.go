package receipt

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
)

// maxInteger is the largest integer that every JSON reader holds exactly.
const maxInteger = 1<<53 - 1

// A field is one value in a document, with methods that read it as each type of the
// format. If the value has the wrong type, the method records a fault in the
// document and returns zero. Decoding therefore continues, and keeps whatever else a
// malformed receipt claims. An absent field has no node, and reads as zero.
type field struct {
	doc *document
	*node
}

// fail records a fault, prefixed with the field's path. It does nothing if the field
// is absent or the document already has a fault.
func (f field) fail(format string, args ...any) {
	if f.node != nil && f.doc.fault == nil {
		path, _ := f.doc.pathTo(f.node, &f.doc.root)
		if path == "" {
			path = ".the value"
		}
		f.doc.fault = fmt.Errorf("%.200s %s", path[1:], fmt.Sprintf(format, args...))
	}
}

func (d *document) pathTo(target, from *node) (path string, found bool) {
	children := d.childrenOf(from)
	for i := range children {
		path, found = d.pathTo(target, &children[i])
		if !found {
			continue
		}
		if from.raw[0] == '[' {
			return fmt.Sprintf("[%d]%s", i, path), true
		}
		quoted := strconv.Quote(children[i].key)
		return "." + quoted[1:len(quoted)-1] + path, true
	}
	return "", target == from
}

func (f field) isNull() bool { return f.node == nil || f.raw == "null" }

// is reports whether the value starts with this byte. If not, it records that the
// value must be what want describes.
func (f field) is(opening byte, want string) bool {
	if f.node == nil {
		return false
	}
	if f.raw[0] != opening {
		f.fail("must be %s", want)
		return false
	}
	return true
}

func (f field) object() field {
	if !f.is('{', "an object") {
		f.node = nil
	}
	return f
}

// member returns a member of an object, and marks it as read for refuseOthers.
func (f field) member(key string) field {
	if f.node != nil {
		members := f.doc.childrenOf(f.node)
		for i := range members {
			if member := &members[i]; !member.read && member.key == key {
				member.read = true
				return field{f.doc, member}
			}
		}
	}
	return field{doc: f.doc}
}

// need returns a required member, and records a fault if it is absent.
func (f field) need(key string) field {
	member := f.member(key)
	if member.node == nil {
		f.fail("lacks the member %q", key)
	}
	return member
}

// optional returns a member that may be absent. A null counts as absent.
func (f field) optional(key string) field {
	member := f.member(key)
	if member.isNull() {
		member.node = nil
	}
	return member
}

// refuseOthers records a fault if the object has a member that was not read. An
// unknown member might be a restriction, so ignoring it would be unsafe.
func (f field) refuseOthers() {
	if f.node == nil {
		return
	}
	members := f.doc.childrenOf(f.node)
	for i := range members {
		if !members[i].read {
			f.fail("has the unknown member %.64q", members[i].key)
			return
		}
	}
}

func (f field) anyObject() jsontext.Value {
	if !f.is('{', "an object") {
		return nil
	}
	return jsontext.Value(f.raw)
}

func (f field) string() string {
	if !f.is('"', "a string") {
		return ""
	}
	return unquote(f.raw)
}

func (f field) name() string {
	if f.node == nil {
		return ""
	}
	name := f.string()
	if err := CheckName(name); err != nil {
		f.fail("%v", err)
		return ""
	}
	return name
}

func (f field) time() time.Time {
	t, err := ParseTime(f.string())
	if err != nil {
		f.fail("%v", err)
	}
	return t
}

func (f field) hex(dst []byte) {
	if err := decodeHex(dst, []byte(f.string())); err != nil {
		f.fail("%v", err)
	}
}

func (f field) hash() (h Hash) {
	f.hex(h[:])
	return h
}

func (f field) signature() (s Signature) {
	f.hex(s[:])
	return s
}

func (f field) boolean() bool {
	if f.node != nil && f.raw != "true" && f.raw != "false" {
		f.fail("must be true or false")
	}
	return f.node != nil && f.raw == "true"
}

func (f field) number() float64 {
	if f.node == nil {
		return 0
	}
	if len(f.raw) == 1 {
		return float64(f.raw[0] - '0') // the only JSON of one byte is a digit
	}
	if !f.checkNumberLength() {
		return 0
	}
	number, err := strconv.ParseFloat(f.raw, 64)
	if err != nil {
		f.fail("must be a number that fits a double")
		return 0
	}
	return number
}

// checkNumberLength records a fault, and returns false, for a number that
// strconv.ParseFloat could misread.
func (f field) checkNumberLength() bool {
	err := jsonnumber.Check(f.raw)
	if err != nil {
		f.fail("is too long: %v", err)
	}
	return err == nil
}

func (f field) between(low, high int64) int64 {
	number := f.number()
	if number != math.Trunc(number) || number < float64(low) || number > float64(high) {
		f.fail("must be an integer from %d to %d", low, high)
		return 0
	}
	return int64(number)
}

func (f field) count() int64   { return f.between(0, maxInteger) }
func (f field) integer() int64 { return f.between(-maxInteger, maxInteger) }

func oneOf[T ~string](f field, allowed ...T) T {
	if i := slices.Index(allowed, T(f.string())); i >= 0 {
		return allowed[i]
	}
	f.fail("must be one of %q", slices.Clone(allowed))
	return ""
}

func nullable[T any](f field, decode func(field) T) *T {
	if f.isNull() {
		return nil
	}
	return new(decode(f))
}

func list[T any](f field, decode func(field) T) []T {
	if !f.is('[', "a list") || f.size == 0 {
		return nil
	}
	nodes := f.doc.childrenOf(f.node)
	items := make([]T, len(nodes))
	for i := range nodes {
		items[i] = decode(field{f.doc, &nodes[i]})
	}
	return items
}
