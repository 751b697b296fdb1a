package packing

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"strings"
	"sync"
)

// Part is text that is packed on its own, so that many rows can refer to it.
type Part struct {
	Key    Key
	Packed []byte
	sizes  [len(Texts{})]int
}

// NewPart packs a part. The same texts always give the same part.
func NewPart(texts Texts) (*Part, error) {
	packed, err := Pack(nil, texts, nil)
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
// parts after. The texts are JSON, or pieces of it that were cut anywhere.
func Pack(before []*Part, own Texts, after []*Part) ([]byte, error) {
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
		p.addText(text)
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
	tableSlots  = 4096
)

type packer struct {
	header, values, outline, compressed []byte

	remembered [][]byte
	digests    []byte
	// byWhole and byPrefix map a hash to the latest remembered string that has it. They are never
	// cleared: a string that matches has overwritten its slot, so old entries change nothing.
	byWhole, byPrefix [tableSlots]uint32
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
func (p *packer) addText(text []byte) {
	copied := 0
	emit := func(upTo int, code byte) {
		p.outline = append(append(p.outline, text[copied:upTo]...), mark, code)
		copied = upTo
	}
	payload := -1 // where the current payload starts
	for start, end := nextString(text, 0); end >= 0; start, end = nextString(text, end+1) {
		s := text[start:end]
		isName := end+1 < len(text) && text[end+1] == ':'
		switch {
		case !isName && !isKeyword(s):
			emit(start, p.addString(s))
			copied = end
		case string(s) == "payload" && bytes.HasPrefix(text[end+1:], []byte(`:{"ancestry_depth":`)):
			payload = end + 2
			emit(payload, codeDigestStart)
		case payload >= 0 && (string(s) == "signature_hex" || string(s) == "key_id"):
			// The payload ends before the comma and the quote.
			if last := start - 2; last >= copied && last-payload >= minDigestBytes {
				emit(last, codeDigestEnd)
				p.rememberDigest(text[payload:last])
			}
			payload = -1
		}
	}
	emit(len(text), codeEnd)
}

// nextString returns the bounds of what is between the next pair of quotes. If there is no such
// pair, end is negative.
func nextString(text []byte, from int) (start, end int) {
	// Quotes are mostly a byte or two apart, which is too near for IndexByte to pay.
	for start = from; start < len(text) && text[start] != '"'; {
		start++
	}
	start++
	for end = start; end < len(text); end++ {
		length := bytes.IndexByte(text[end:], '"')
		if length < 0 {
			break
		}
		end += length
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

// isKeyword reports whether a string is in the dictionary, and so costs least in the outline.
func isKeyword(s []byte) bool {
	switch string(s) {
	case "", "v2", "v2-jcs", "new", "signed_dag", "linked_list", "merkle", "per_turn", "per_tool_call", "per_n_tokens", "per_session",
		"root", "cosigned", "not_needed", "waived", "tool_call", "tool_result", "allow", "monitor":
		return true
	}
	return false
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func slotOf(s []byte) uint32 { return crc32.Checksum(s, castagnoli) % tableSlots }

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

func (p *packer) rememberDigest(text []byte) {
	sum := sha256.Sum256(text)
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
// multiple of 8.
func (p *packer) addHex(s []byte) bool {
	values := p.values
	var union byte
	for ; len(s) >= 8; s = s[8:] {
		a, b, c, d := narrowIndexes[s[0]], narrowIndexes[s[1]], narrowIndexes[s[2]], narrowIndexes[s[3]]
		e, f, g, h := narrowIndexes[s[4]], narrowIndexes[s[5]], narrowIndexes[s[6]], narrowIndexes[s[7]]
		union |= a | b | c | d | e | f | g | h
		values = append(values, a<<4|b, c<<4|d, e<<4|f, g<<4|h)
	}
	if union >= 16 {
		return false
	}
	p.values = values
	return true
}

func appendNarrow(dst, s []byte) []byte {
	var pending, bits uint
	for _, b := range s {
		pending = pending<<5 | uint(narrowIndexes[b])
		bits += 5
		if bits >= 8 {
			bits -= 8
			dst = append(dst, byte(pending>>bits))
		}
	}
	if bits > 0 {
		dst = append(dst, byte(pending<<(8-bits)))
	}
	return dst
}
