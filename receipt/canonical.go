package receipt

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
)

var errTooLarge = fmt.Errorf("the payload is larger than %d bytes in canonical form", MaxPayloadBytes)

// Canonical returns the canonical form of any JSON value under a schema version. It
// applies a payload's rules, so it returns an error for invalid JSON, a repeated
// member name, a number that would be rounded or misread, and a value that exceeds
// [MaxPayloadBytes] or [MaxNesting].
func Canonical(value []byte, version Version) ([]byte, error) {
	d, err := validate(value)
	if err != nil {
		return nil, err
	}
	defer d.close()
	canonical := d.next().canonical(version)
	return canonical, d.fault
}

// canonical returns the value's canonical bytes. If it has none, canonical records a
// fault in the document and returns nil.
func (f field) canonical(version Version) []byte {
	if f.node == nil || f.doc.overflow {
		return nil
	}
	w := canonicalWriter{doc: f.doc, out: f.doc.scratch[:0], ascii: version == V2}
	if !w.value(f.node, 1) {
		return nil
	}
	f.doc.scratch = w.out
	return bytes.Clone(w.out)
}

// A canonicalWriter writes nodes in canonical form. A method that returns false has
// recorded a fault in the document.
type canonicalWriter struct {
	doc   *document
	out   []byte
	ascii bool // whether to escape every character from U+007F up, as V2 does
}

func (w *canonicalWriter) value(n *node, depth int) bool {
	start := len(w.out)
	ok := true
	switch n.raw[0] {
	case '{', '[':
		ok = w.container(n, depth)
	case '"':
		if w.ascii || strings.IndexByte(n.raw, '\\') >= 0 {
			w.string(unquote(n.raw))
		} else {
			w.out = append(w.out, n.raw...)
		}
	case 't', 'f', 'n':
		w.out = append(w.out, n.raw...)
	default:
		ok = w.number(n)
	}
	if n == w.doc.edgeSignatures {
		w.doc.edgeSpan = span{start, len(w.out)}
	}
	if len(w.out) > MaxPayloadBytes && w.doc.fault == nil {
		w.doc.fault = errTooLarge
	}
	return ok && len(w.out) <= MaxPayloadBytes
}

func (w *canonicalWriter) container(n *node, depth int) bool {
	if depth > MaxNesting {
		field{w.doc, n}.fail("is nested deeper than %d levels", MaxNesting)
		return false
	}
	w.out = append(w.out, n.raw[0])
	children := w.doc.childrenOf(n)
	for i := range children {
		if i > 0 {
			w.out = append(w.out, ',')
		}
		if n.raw[0] == '{' {
			w.string(children[i].key)
			w.out = append(w.out, ':')
		}
		if !w.value(&children[i], depth+1) {
			return false
		}
	}
	w.out = append(w.out, n.raw[len(n.raw)-1])
	return true
}

func (w *canonicalWriter) string(text string) {
	if isPlain(text) {
		w.out = append(append(append(w.out, '"'), text...), '"')
		return
	}
	quoted, _ := jsontext.AppendQuote(nil, text) // cannot fail on valid UTF-8
	if !w.ascii {
		w.out = append(w.out, quoted...)
		return
	}
	for _, r := range string(quoted) {
		if r < 0x7F {
			w.out = append(w.out, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
			const digits = "0123456789abcdef"
			w.out = append(w.out, '\\', 'u', digits[unit>>12], digits[unit>>8&15], digits[unit>>4&15], digits[unit&15])
		}
	}
}

// isPlain reports whether text needs no escaping in either schema version.
func isPlain(text string) bool {
	for i := range len(text) {
		if b := text[i]; b < ' ' || b >= 0x7F || b == '"' || b == '\\' {
			return false
		}
	}
	return true
}

func (w *canonicalWriter) number(n *node) bool {
	if len(n.raw) == 1 {
		w.out = append(w.out, n.raw...)
		return true
	}
	if !(field{w.doc, n}).checkNumberLength() {
		return false
	}
	number, err := exactNumber(n.raw)
	if err != nil {
		field{w.doc, n}.fail("%v", err)
		return false
	}
	w.out = append(w.out, formatNumber(number)...)
	return true
}

// exactNumber returns the value of a JSON number whose length has been checked. It
// returns an error, which completes a sentence about the number, if the canonical form
// would change a large number.
func exactNumber(text string) (float64, error) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errors.New("overflows a double: send it as a string")
	}
	// Every decimal of up to 15 digits survives the round trip through a double.
	if math.Abs(number) > maxInteger && len(significantDigits(text)) > 15 {
		if rounded := formatNumber(number); significantDigits(text) != significantDigits(rounded) {
			return 0, fmt.Errorf("would be rounded to %s: send it as a string", rounded)
		}
	}
	return number, nil
}

// formatNumber returns the canonical form of a finite number.
func formatNumber(number float64) string {
	if number == 0 {
		number = 0 // drops the sign of -0
	}
	return jsontext.Float(number).String()
}

// significantDigits returns a number's digits without its sign, decimal point,
// exponent and outer zeros. Two numbers that round to the same double are equal
// exactly if these digits are.
func significantDigits(number string) string {
	if exponent := strings.IndexAny(number, "eE"); exponent >= 0 {
		number = number[:exponent]
	}
	return strings.Trim(strings.Replace(number, ".", "", 1), "-0")
}
