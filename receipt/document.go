package receipt

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxNodes is more values than a payload can hold, since each takes at least two
// bytes. The limit stops a hostile receipt from using memory out of proportion to
// its size.
const maxNodes = MaxPayloadBytes/2 + 16

// A node is one JSON value. The children of an object are in canonical order.
type node struct {
	key         string // the decoded member name, inside an object
	raw         string // the value as it was received
	first, size int32  // its children, in document.nodes
	read        bool   // whether a decoder has asked for this member
}

// A document indexes the values in JSON text. The text must already have been
// validated by jsontext, because a document checks no syntax. The canonical bytes
// and the decoded payload both come from this one index, so they cannot disagree.
type document struct {
	src string
	pos int

	root     node
	nodes    []node
	open     []node // children of the containers being read
	overflow bool   // whether the value has more than maxNodes nodes

	fault          error // the first reason why the value is malformed
	edgeSignatures *node // chain_proof.signatures, which a manifest leaves out
	edgeSpan       span  // where that list is in the canonical bytes
	scratch        []byte
}

type span struct{ start, end int }

var documents = sync.Pool{New: func() any { return new(document) }}

// openDocument returns a pooled document for valid JSON. The caller must close it.
func openDocument(valid string) *document {
	d := documents.Get().(*document)
	d.src = valid
	d.pos = 0
	return d
}

func (d *document) close() {
	// Pooled nodes must not keep a large request alive.
	clear(d.nodes[:cap(d.nodes)])
	clear(d.open[:cap(d.open)])
	d.src = ""
	d.root = node{}
	d.fault = nil
	if cap(d.nodes) <= 1024 && cap(d.open) <= 1024 {
		documents.Put(d)
	}
}

// next indexes the next value and returns it. Fields of the previous value become
// invalid, and its fault is cleared.
func (d *document) next() field {
	d.nodes = d.nodes[:0]
	d.overflow = false
	d.fault = nil
	d.edgeSignatures = nil
	d.root = d.value()
	if d.overflow {
		d.root.size = 0
		d.fault = errTooLarge
	}
	return field{d, &d.root}
}

// peek returns the first byte of the next token.
func (d *document) peek() byte {
	for {
		if b := d.src[d.pos]; b > ' ' && b != ',' && b != ':' {
			return b
		}
		d.pos++
	}
}

// enter steps into the next value, if it opens with this bracket.
func (d *document) enter(bracket byte) bool {
	if d.peek() != bracket {
		return false
	}
	d.pos++
	return true
}

// more reports whether the current object or list has another child. If not, it
// steps past the closing bracket.
func (d *document) more() bool {
	if b := d.peek(); b != ']' && b != '}' {
		return true
	}
	d.pos++
	return false
}

func (d *document) value() (n node) {
	kind := d.peek()
	start := d.pos
	switch kind {
	case '"':
		d.skipString()
	case '{', '[':
		d.pos++
		n.first, n.size = d.children(kind == '{')
	default:
		if length := strings.IndexAny(d.src[start:], ",]} \t\r\n"); length >= 0 {
			d.pos += length
		} else {
			d.pos = len(d.src)
		}
	}
	n.raw = d.src[start:d.pos]
	return n
}

// children reads the rest of a list, or of an object if named is set, and returns
// the range of d.nodes that holds its children.
func (d *document) children(named bool) (first, size int32) {
	start := len(d.open)
	for d.more() {
		var key string
		if named {
			key = d.key()
		}
		child := d.value()
		child.key = key
		if len(d.nodes)+len(d.open) >= maxNodes {
			d.overflow = true
		}
		if !d.overflow {
			d.open = append(d.open, child)
		}
	}
	children := d.open[start:]
	if named {
		slices.SortFunc(children, func(a, b node) int { return compareUTF16(a.key, b.key) })
	}
	first = int32(len(d.nodes))
	d.nodes = append(d.nodes, children...)
	d.open = d.open[:start]
	return first, int32(len(children))
}

func (d *document) key() string {
	d.peek()
	start := d.pos
	d.skipString()
	return unquote(d.src[start:d.pos])
}

func (d *document) skipString() {
	for {
		d.pos += 1 + strings.IndexByte(d.src[d.pos+1:], '"')
		backslashes := 0
		for d.src[d.pos-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			d.pos++
			return
		}
	}
}

func (d *document) childrenOf(n *node) []node { return d.nodes[n.first : n.first+n.size] }

func unquote(quoted string) string {
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // cannot fail on validated JSON
	return string(text)
}

// compareUTF16 orders member names as RFC 8785 does, by UTF-16 code units.
func compareUTF16(a, b string) int {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	if i == len(a) || i == len(b) {
		return cmp.Compare(len(a), len(b))
	}
	// UTF-8 order and UTF-16 order differ only when a character from U+E000 to U+FFFF is
	// compared with one above U+FFFF. Two such characters differ in their first byte, so
	// i is at the start of both.
	if a[i] >= 0xEE && b[i] >= 0xEE && (a[i] >= 0xF0) != (b[i] >= 0xF0) {
		return cmp.Compare(firstUnit(a[i:]), firstUnit(b[i:]))
	}
	return cmp.Compare(a[i], b[i])
}

func firstUnit(text string) uint16 {
	r, _ := utf8.DecodeRuneInString(text)
	return utf16.AppendRune(nil, r)[0]
}
