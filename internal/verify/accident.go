package verify

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"

	"github.com/verifierd/verifierd/receipt"
)

const (
	// maxRewrittenBytes is the largest output that is decoded or laid out again to explain a
	// mismatch. That costs far more for each byte than hashing does.
	maxRewrittenBytes = 256 << 10
	// maxLayoutGrowth is how many times longer than an output another layout of it may be.
	// Indenting can otherwise add over a hundred bytes for each value.
	maxLayoutGrowth = 8
)

var lf, crlf = []byte("\n"), []byte("\r\n")

// explainAccident describes the common accident, such as changed line endings, that
// turned the signed bytes into content. It returns "" if none fits.
func explainAccident(content []byte, isSigned func([]byte) bool) string {
	if content == nil {
		return ""
	}
	if accident := explainLineEnds(content, isSigned); accident != "" {
		return "the output " + accident
	}
	if isSigned(bytes.TrimPrefix(content, []byte("\uFEFF"))) {
		return "the output starts with a byte-order mark that the signed bytes did not have"
	}
	if len(content) > maxRewrittenBytes {
		return ""
	}
	if accident := explainUTF16(content, isSigned); accident != "" {
		return accident
	}
	return explainJSON(content, isSigned)
}

// explainLineEnds completes a sentence about the output, or returns "".
func explainLineEnds(content []byte, isSigned func([]byte) bool) string {
	unix := bytes.ReplaceAll(content, crlf, lf)
	switch {
	case isSigned(bytes.TrimSuffix(content, lf)), isSigned(bytes.TrimSuffix(content, crlf)):
		return "has a trailing newline that the signed bytes did not have"
	case isSigned(slices.Concat(content, lf)), isSigned(slices.Concat(content, crlf)):
		return "lacks the trailing newline that the signed bytes had"
	case isSigned(unix):
		return "has CRLF line ends where the signed bytes had LF"
	case isSigned(bytes.ReplaceAll(unix, lf, crlf)):
		return "has LF line ends where the signed bytes had CRLF"
	case isSigned(bytes.TrimSuffix(unix, lf)):
		return "has CRLF line ends and a trailing newline that the signed bytes did not have"
	}
	return ""
}

func explainUTF16(content []byte, isSigned func([]byte) bool) string {
	const accident = "the output was saved as UTF-16, but the signed bytes were UTF-8"
	for _, order := range [...]unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(content)
		if err != nil {
			continue
		}
		if isSigned(text) {
			return accident
		}
		if lineEnds := explainLineEnds(text, isSigned); lineEnds != "" {
			return accident + "; it also " + lineEnds
		}
	}
	return ""
}

// jsonLayouts are the ways in which common libraries write JSON.
var jsonLayouts = [][]jsontext.Options{
	{}, // no white space
	{jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true)}, // Python's default
	{jsontext.WithIndent("  ")},
	{jsontext.WithIndent("    ")},
	{jsontext.WithIndent("\t")},
}

func explainJSON(content []byte, isSigned func([]byte) bool) string {
	if canonical, err := receipt.CanonicalJSON(content); err == nil && isSigned(canonical) {
		return "the output is the signed JSON, but was written again with other white space, member order or spelling: send it as output_json"
	}
	for _, layout := range jsonLayouts {
		text, ok := layOut(content, layout)
		if ok && (isSigned(text) || isSigned(bytes.TrimSuffix(text, lf))) {
			return "the output is the signed JSON, but was written again with other white space: pass on the exact bytes, or have it signed as output_json"
		}
	}
	return ""
}

// layOut writes JSON again with other white space and a final newline, and changes none
// of its tokens. It reports false if content is not JSON, is nested deeper than a
// payload may be, or would grow too much.
func layOut(content []byte, layout []jsontext.Options) (text []byte, ok bool) {
	options := append([]jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true)}, layout...)
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewBuffer(content), options...), jsontext.NewEncoder(&out, options...)
	for encoder.OutputOffset() <= int64(maxLayoutGrowth*len(content)) && encoder.StackDepth() <= receipt.MaxNesting {
		token, err := decoder.ReadToken()
		if err != nil {
			return out.Bytes(), errors.Is(err, io.EOF)
		}
		if err := encoder.WriteToken(token); err != nil {
			return nil, false
		}
	}
	return nil, false
}
