package issuertest

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/gowebpki/jcs"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// Object is a JSON object.
type Object = map[string]any

type absent struct{}

// Absent, given as a value, removes the member.
var Absent absent

// With returns a copy of the object that has the value at a dotted path.
func With(object Object, path string, value any) Object {
	edited := Object{}
	maps.Copy(edited, object)
	switch name, rest, nested := strings.Cut(path, "."); {
	case nested:
		inner, _ := object[name].(Object)
		edited[name] = With(inner, rest, value)
	case value == Absent:
		delete(edited, name)
	default:
		edited[name] = value
	}
	return edited
}

// JSON encodes a value, with the members of objects in order.
func JSON(value any) []byte { return must.Get(json.Marshal(value, json.Deterministic(true))) }

// Canonical returns the canonical bytes of a value under a schema version.
func Canonical(value, version any) []byte {
	canonical := must.Get(jcs.Transform(JSON(value)))
	if version != "v2" {
		return canonical
	}
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(string(canonical))) {
		if unit < 0x7F {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return ascii
}

// Sum returns a SHA-256 in hex.
func Sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// MisreadAs100 returns numbers that strconv.ParseFloat reads as 100. The first
// is 1000 in 801 digits, and the second overflows through a six-digit exponent.
func MisreadAs100() []string {
	const halfwayAbove1000 = "100000000000000005684341886080801486968994140625"
	return []string{
		halfwayAbove1000 + strings.Repeat("0", 801-len(halfwayAbove1000)) + "e-797",
		"0." + strings.Repeat("0", 9997) + "1e100000",
	}
}
