// Package jsonnumber guards against the JSON numbers that Go misreads.
//
// strconv.ParseFloat, and so every JSON library here, keeps 800 digits of a
// number and five digits of its exponent. Past either limit it can return a
// value that is wrong by powers of ten, so one token could mean 100 to us and
// 1000 to a consumer. Call Check on any untrusted JSON before its numbers are
// decoded as floats or canonicalized.
package jsonnumber

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// The exact decimal form of a double has at most 767 digits after its leading
// zeros, so these limits leave every double its usual spellings.
const (
	maxDigits         = 800
	maxExponentDigits = 5
)

// ErrTooLong reports a number that JSON parsers may read as different values.
var ErrTooLong = fmt.Errorf("a number may have at most %d digits and an exponent of %d digits, because JSON parsers disagree on longer ones", maxDigits, maxExponentDigits)

// Check returns ErrTooLong if the JSON text, which may be a single number, has
// a number past the limits. It does not check the syntax.
func Check[Text string | []byte](text Text) error {
	for start, end := range numbers(text) {
		if isTooLong(string(text[start:end])) {
			return ErrTooLong
		}
	}
	return nil
}

// Shorten returns valid JSON text with each number that Check refuses respelt,
// so that Go reads it as the double that a correct parser would. It is for JSON
// that must be canonicalized although it has been refused.
func Shorten(text []byte) []byte {
	var shortened []byte
	copied := 0
	for start, end := range numbers(text) {
		if number := string(text[start:end]); isTooLong(number) {
			shortened = append(shortened, text[copied:start]...)
			shortened = append(shortened, shorten(number)...)
			copied = end
		}
	}
	if copied == 0 {
		return text
	}
	return append(shortened, text[copied:]...)
}

// numbers yields the start and end of each number outside strings, less its sign.
func numbers[Text string | []byte](text Text) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		inString := false
		for i := 0; i < len(text); i++ {
			switch b := text[i]; {
			case b == '\\':
				i++
			case b == '"':
				inString = !inString
			case !inString && '0' <= b && b <= '9':
				start := i
				for i+1 < len(text) && strings.IndexByte("0123456789.eE+-", text[i+1]) >= 0 {
					i++
				}
				if !yield(start, i+1) {
					return
				}
			}
		}
	}
}

func splitExponent(number string) (mantissa, exponent string) {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		return number[:i], number[i+1:]
	}
	return number, ""
}

// isTooLong leaves out leading zeros, as strconv does.
func isTooLong(number string) bool {
	mantissa, exponent := splitExponent(number)
	digits := strings.TrimLeft(mantissa, "0.")
	return len(digits)-strings.Count(digits, ".") > maxDigits || len(strings.TrimLeft(exponent, "+-0")) > maxExponentDigits
}

// shorten writes an unsigned number as 0.DIGITS with a small exponent.
func shorten(number string) string {
	mantissa, exponentText := splitExponent(number)
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	// ParseInt gives 0 for no exponent, and the nearest limit for a huge one.
	exponent, _ := strconv.ParseInt(exponentText, 10, 48)
	exponent += int64(len(digits) - len(fraction))

	digits = strings.TrimRight(digits, "0")
	if digits == "" {
		return "0"
	}
	if len(digits) > maxDigits {
		// This far down, rounding depends only on whether any digit is not zero.
		digits = digits[:maxDigits-1] + "1"
	}
	const beyondDoubles = 999
	return fmt.Sprintf("0.%se%d", digits, min(max(exponent, -beyondDoubles), beyondDoubles))
}
