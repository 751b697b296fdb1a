// Package textfile reads text files in the encodings that editors and shells save
// them in, and escapes untrusted text so that it is safe to print to a terminal.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the most text that Read returns. It allows for the largest request,
// saved as UTF-16.
const MaxBytes = 128 << 20

// Open opens a file without decoding it. The path "-" means standard input. It
// refuses a path that is itself a private key.
func Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	if err := RefusePrivateKeys(path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// RefusePrivateKeys returns an error if any argument contains a PEM private key.
// Call it before using the arguments, because a later error might quote one and so
// put the key in a log.
func RefusePrivateKeys(arguments ...string) error {
	for _, argument := range arguments {
		if strings.Contains(argument, "PRIVATE KEY-----") {
			return errors.New("a private key was given in place of a file's name: save it in a file, and name that")
		}
	}
	return nil
}

// Decode returns a reader that converts r to UTF-8 without a byte-order mark. The
// input may be UTF-8, or UTF-16 with a byte-order mark.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}

// Read returns the text of a file, decoded as by [Decode]. The path "-" means
// standard input. It returns an error if the text is longer than [MaxBytes].
func Read(path string) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(Decode(file), MaxBytes+1))
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, MaxBytes>>20)
	}
	return text, err
}

// isVisible is like unicode.IsPrint, but also excludes the fillers, variation
// selectors and blanks that Unicode counts as graphic although they show nothing.
func isVisible(r rune) bool {
	const brailleBlank = '\u2800'
	return unicode.IsPrint(r) && (r < utf8.RuneSelf || r != brailleBlank && !unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}

// Safe returns text with its control and invisible characters escaped, including
// line endings. The result can neither control a terminal nor forge a line of
// output.
func Safe(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if isVisible(r) && r != utf8.RuneError {
			safe.WriteRune(r)
		} else {
			quoted := strconv.QuoteRuneToASCII(r)
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
	}
	return safe.String()
}

// SafeJSON is like [Safe] for JSON text. It escapes the C1 controls and invisible
// characters that JSON allows in a string, and keeps the line feeds of indented
// JSON.
func SafeJSON(text []byte) string {
	var safe strings.Builder
	safe.Grow(len(text) + 1)
	for _, r := range string(text) {
		if r == '\n' || isVisible(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}
