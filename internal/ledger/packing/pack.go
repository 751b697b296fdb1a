package packing

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"math/bits"
	"strings"
	"sync"
)

// Part is text that is packed on its own, so that many rows can refer to it.
type Part struct {
	Key    Key
	Packed []byte
	sizes  [len(Texts{})]int
}

// A Payload is a receipt's canonical bytes, and their SHA-256, which Pack takes on trust. Where the
// bundle has those very bytes, the digest is derived and not stored.
type Payload struct {
	Canonical []byte
	SHA256    [sha256.Size]byte
}

// NewPart packs a part. The same texts and payloads always give the same part.
func NewPart(texts Texts, payloads ...Payload) (*Part, error) {
	packed, err := Pack(nil, texts, nil, payloads...)
	if err != nil {
		return nil, err
	}
	part := &Part{Key: sha256.Sum256(packed), Packed: packed}
	for i, text := range texts {
		part.sizes[i] = len(text)
	}
	return part, nil
}

// Pack returns a value that unpacks to the texts of the parts before, then own, then those of the
// parts after. The texts are JSON, or pieces of it that were cut anywhere. The payloads, which
// may be left out, are those of own's receipts, in order.
func Pack(before []*Part, own Texts, after []*Part, payloads ...Payload) ([]byte, error) {
	p := packers.Get().(*packer)
	defer p.release()
	p.header = append(p.header[:0], version)
	for i, text := range own {
		size := len(text) + sizeOf(before, i) + sizeOf(after, i)
		if size > maxTextBytes || len(before)+len(after) > maxParts {
			return nil, errors.New("the text is too large to pack")
		}
		if bytes.IndexByte(text, mark) >= 0 {
			return nil, errors.New("the text to pack is not JSON")
		}
		p.header = binary.AppendUvarint(p.header, uint64(size))
		p.addText(text, payloads)
		payloads = nil // Only the bundle, which is first, has any.
	}
	for _, parts := range [...][]*Part{before, after} {
		p.header = binary.AppendUvarint(p.header, uint64(len(parts)))
		for _, part := range parts {
			p.header = append(p.header, part.Key[:]...)
		}
	}
	p.header = binary.AppendUvarint(p.header, uint64(len(p.values)))
	p.compressed = dictionary.Encode(p.compressed, p.outline)
	return bytes.Join([][]byte{p.header, p.values, p.compressed}, nil), nil
}

func sizeOf(parts []*Part, text int) (size int) {
	for _, part := range parts {
		size += part.sizes[text]
	}
	return size
}

const (
	// prefixBytes is how much two strings must share to be coded with tagPrefix. For a time, it
	// reaches to the hour.
	prefixBytes = 13
	slotBits    = 12
)

type packer struct {
	header, values, outline, compressed []byte

	remembered [][]byte
	digests    []byte
	// byWhole and byPrefix map a hash to the latest remembered string that has it. They are never
	// cleared: a string that matches has overwritten its slot, so old entries change nothing.
	byWhole, byPrefix [1 << slotBits]uint32
}

var packers = sync.Pool{New: func() any { return new(packer) }}

// release returns the packer to the pool, unless unusually large texts have grown it.
func (p *packer) release() {
	if cap(p.values)+cap(p.outline) > 512<<10 {
		return
	}
	clear(p.remembered)
	p.remembered = p.remembered[:0]
	p.digests = p.digests[:0]
	p.values = p.values[:0]
	p.outline = p.outline[:0]
	packers.Put(p)
}

// addText takes the strings out of a text. If it mistakes what is a string, as it may in a piece
// that was cut inside one, the result is larger but still exact.
func (p *packer) addText(text []byte, payloads []Payload) {
	outline := p.outline
	copied := 0
	emit := func(upTo int, code byte) {
		outline = append(append(outline, text[copied:upTo]...), mark, code)
		copied = upTo
	}
	var (
		payloadEnd = math.MaxInt // while the scan is inside a canonical payload, where that ends
		digest     *[sha256.Size]byte
	)
	for start, end := nextString(text, 0); end >= 0; start, end = nextString(text, end+1) {
		if start > payloadEnd {
			if copied <= payloadEnd {
				emit(payloadEnd, codeDigestEnd)
				p.rememberDigest(digest)
			}
			payloadEnd = math.MaxInt
		}
		s := text[start:end]
		isName := end+1 < len(text) && text[end+1] == ':'
		switch {
		case !isName && !isKeyword(s):
			emit(start, p.addString(s))
			copied = end
		case string(s) == "payload" && payloadEnd == math.MaxInt && len(payloads) > 0:
			next := &payloads[0]
			payloads = payloads[1:]
			if from := end + len(`":`); len(next.Canonical) >= minDigestBytes && bytes.HasPrefix(text[from:], next.Canonical) {
				emit(from, codeDigestStart)
				payloadEnd = from + len(next.Canonical)
				digest = &next.SHA256
			}
		}
	}
	emit(len(text), codeEnd)
	p.outline = outline
}

// nextString returns the bounds of what is between the next pair of quotes. If there is no such
// pair, end is negative.
func nextString(text []byte, from int) (start, end int) {
	for start = from; start < len(text) && text[start] != '"'; {
		start++
	}
	start++
	for end = nextQuote(text, start); end < len(text); end = nextQuote(text, end+1) {
		backslashes := 0
		for text[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return start, end
		}
	}
	return 0, -1
}

// ones has a 1 in each of its bytes, for arithmetic on eight bytes at once.
const ones = 0x0101010101010101

// nextQuote returns the offset of the next quote, or one that is past the end. Most strings are so
// short that calling bytes.IndexByte takes longer.
func nextQuote(text []byte, at int) int {
	for ; at+8 <= len(text); at += 8 {
		word := binary.LittleEndian.Uint64(text[at:]) ^ '"'*ones
		if zeros := (word - ones) &^ word & (0x80 * ones); zeros != 0 {
			return at + bits.TrailingZeros64(zeros)/8
		}
	}
	for at < len(text) && text[at] != '"' {
		at++
	}
	return at
}

// isKeyword reports whether a string is in the dictionary, and so costs least in the outline.
func isKeyword(s []byte) bool {
	switch string(s) {
	case "", "v2", "v2-jcs", "new", "signed_dag", "linked_list", "merkle", "per_turn", "per_tool_call", "per_n_tokens", "per_session",
		"root", "cosigned", "not_needed", "waived", "tool_call", "tool_result", "allow", "monitor":
		return true
	}
	return false
}

// slotOf hashes a string. A collision only costs bytes, so of a long string it reads just the two
// ends and the middle.
func slotOf(s []byte) uint32 {
	const multiplier = 0x9E3779B97F4A7C15
	hash := uint64(len(s))
	if last := len(s) - 8; last >= 0 {
		for _, at := range [...]int{0, last / 2, last} {
			hash = (hash ^ hash>>32 ^ binary.LittleEndian.Uint64(s[at:])) * multiplier
		}
	} else {
		for _, b := range s {
			hash = (hash ^ uint64(b)) * multiplier
		}
	}
	return uint32(hash >> (64 - slotBits))
}

// recall returns the remembered string at an index, or nil, and its distance from the latest.
func (p *packer) recall(index uint32) (s []byte, distance uint64) {
	if int(index) >= len(p.remembered) {
		return nil, 0
	}
	return p.remembered[index], uint64(len(p.remembered) - 1 - int(index))
}

func (p *packer) remember(slot uint32, s []byte) {
	p.byWhole[slot] = uint32(len(p.remembered))
	p.remembered = append(p.remembered, s)
}

func (p *packer) rememberDigest(sum *[sha256.Size]byte) {
	p.digests = hex.AppendEncode(p.digests, sum[:])
	digest := p.digests[len(p.digests)-2*len(sum):]
	p.remember(slotOf(digest), digest)
}

// addString adds a string that is not empty to the values, and returns its code.
func (p *packer) addString(s []byte) (code byte) {
	if len(s) == 2*hexBytes(codeHex64) && p.addHex(s) {
		return codeHex64
	}
	slot := slotOf(s)
	if earlier, distance := p.recall(p.byWhole[slot]); bytes.Equal(earlier, s) {
		p.values = binary.AppendUvarint(p.values, 2*distance)
		return codeString
	}
	code = p.addNewString(s)
	p.remember(slot, s)
	return code
}

func (p *packer) addNewString(s []byte) (code byte) {
	for code = codeHex8; code <= codeHex32; code++ {
		if len(s) == 2*hexBytes(code) && p.addHex(s) {
			return code
		}
	}
	shared, distance := p.findPrefix(s)
	rest := s[shared:]
	tag := uint64(len(rest))<<tagBits | tagNew
	if shared > 0 {
		tag |= tagPrefix
	}
	if isNarrow(rest) {
		tag |= tagNarrow
	}
	p.values = binary.AppendUvarint(p.values, tag)
	if shared > 0 {
		p.values = binary.AppendUvarint(binary.AppendUvarint(p.values, distance), uint64(shared))
	}
	if tag&tagNarrow != 0 {
		p.values = appendNarrow(p.values, rest)
	} else {
		p.values = append(p.values, rest...)
	}
	return codeString
}

// findPrefix returns how many leading bytes s shares with a remembered string, or zero, and the
// distance to that string. s must be the next string to be remembered.
func (p *packer) findPrefix(s []byte) (shared int, distance uint64) {
	if len(s) < prefixBytes {
		return 0, 0
	}
	slot := slotOf(s[:prefixBytes])
	earlier, distance := p.recall(p.byPrefix[slot])
	// Hex strings are not entered in byPrefix, so an old entry can point to one by chance. The
	// result must not depend on that.
	if !bytes.HasPrefix(earlier, s[:prefixBytes]) || isHex(s[:prefixBytes]) {
		earlier = nil
	}
	p.byPrefix[slot] = uint32(len(p.remembered))
	for shared < min(len(s), len(earlier)) && s[shared] == earlier[shared] {
		shared++
	}
	return shared, distance
}

// narrowIndexes maps each byte to its index in narrowAlphabet, or to 0xFF. A hex digit's index is
// its value.
var narrowIndexes = func() (indexes [256]byte) {
	for b := range indexes {
		indexes[b] = byte(strings.IndexByte(narrowAlphabet, byte(b)))
	}
	return indexes
}()

func isNarrow(s []byte) bool { return unionOfIndexes(s) < 32 }
func isHex(s []byte) bool    { return unionOfIndexes(s) < 16 }

func unionOfIndexes(s []byte) (union byte) {
	for _, b := range s {
		union |= narrowIndexes[b]
	}
	return union
}

// addHex decodes s into the values, unless it is not lower-case hex. Its length must be a
// multiple of 8. A third of a bundle is hex, so it takes eight digits at a time.
func (p *packer) addHex(s []byte) bool {
	values := p.values
	for ; len(s) >= 8; s = s[8:] {
		digits := binary.BigEndian.Uint64(s)
		// Bit 6 is set in a letter, whose value is 9 more than its low four bits.
		nibbles := (digits + 9*(digits>>6&ones)) & (0x0F * ones)
		// Only lower-case hex is equal to its own value, encoded again.
		letters := (nibbles + 6*ones) >> 4 & ones
		if digits != nibbles+'0'*ones+letters*('a'-'0'-10) {
			return false
		}
		pairs := (nibbles | nibbles>>4) & 0x00FF00FF00FF00FF
		quads := (pairs | pairs>>8) & 0x0000FFFF0000FFFF
		values = binary.BigEndian.AppendUint32(values, uint32(quads|quads>>16))
	}
	p.values = values
	return true
}

func appendNarrow(dst, s []byte) []byte {
	var pending, count uint
	for _, b := range s {
		pending = pending<<5 | uint(narrowIndexes[b])
		count += 5
		if count >= 8 {
			count -= 8
			dst = append(dst, byte(pending>>count))
		}
	}
	if count > 0 {
		dst = append(dst, byte(pending<<(8-count)))
	}
	return dst
}
