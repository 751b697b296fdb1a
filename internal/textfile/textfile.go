// Package textfile reads files as people save them, and prints their text safely.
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

// MaxBytes is the most that Read takes: the largest request, saved as UTF-16.
const MaxBytes = 128 << 20

// Open opens a file for its exact bytes. The path "-" is standard input.
func Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	if err := RefusePrivateKeys(path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// RefusePrivateKeys fails if an argument is a private key, which any later
// error would quote, and so put in a log.
func RefusePrivateKeys(arguments ...string) error {
	for _, argument := range arguments {
		if strings.Contains(argument, "PRIVATE KEY-----") {
			return errors.New("a private key was given in place of a file's name: save it in a file, and name that")
		}
	}
	return nil
}

// Decode turns UTF-8, or UTF-16 with a byte-order mark, into UTF-8 without one.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}

// Read returns a text file as UTF-8. The path "-" is standard input.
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

// isVisible is false also for the fillers, selectors and odd spaces that Unicode counts as graphic.
func isVisible(r rune) bool {
	const brailleBlank = '\u2800'
	return unicode.IsPrint(r) && (r < utf8.RuneSelf || r != brailleBlank && !unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}

// Safe spells out control and invisible characters, line ends included, so
// that text can neither drive a terminal nor forge a line of output.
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

// SafeJSON escapes the C1 controls and invisible characters that JSON lets stand in a string.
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
