package receipt_test

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/receipt"
)

var versions = []receipt.Version{receipt.V2JCS, receipt.V2}

func TestCanonicalBytes(t *testing.T) {
	for _, c := range []struct{ given, jcs, v2 string }{
		{` { "b" : [ 10.0 , 1e-7 , -0 , 1E21 ] , "a" : { } } `, `{"a":{},"b":[10,1e-7,0,1e+21]}`, ""},
		{`"\u0041\/\u0000\u001F\n\"\\"`, `"A/\u0000\u001f\n\"\\"`, ""},
		{"\"é<&>\u2028\u007f😀\"", "\"é<&>\u2028\u007f😀\"", `"\u00e9<&>\u2028\u007f\ud83d\ude00"`},
		{`{"\ue000":1,"😀":2}`, "{\"😀\":2,\"\ue000\":1}", `{"\ud83d\ude00":2,"\ue000":1}`},
		{`[9007199254740991,9007199254740992,-9007199254740992.0,1e300]`, `[9007199254740991,9007199254740992,-9007199254740992,1e+300]`, ""},
	} {
		if c.v2 == "" {
			c.v2 = c.jcs
		}
		for version, want := range map[receipt.Version]string{receipt.V2JCS: c.jcs, receipt.V2: c.v2} {
			if got, err := receipt.Canonical([]byte(c.given), version); string(got) != want || err != nil {
				t.Errorf("%s under %s: got %s, %v; want %s", c.given, version, got, err, want)
			}
		}
	}
}

func TestWhatHasNoCanonicalBytes(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	sized := func(size int) string { return `"` + strings.Repeat("a", size-2) + `"` }
	zeros := func(count int) string { return "[" + strings.Repeat("0,", count-1) + "0]" }
	for _, atLimit := range []string{nested(receipt.MaxNesting), sized(receipt.MaxPayloadBytes), zeros(receipt.MaxPayloadBytes/2 - 1)} {
		if _, err := receipt.Canonical([]byte(atLimit), receipt.V2JCS); err != nil {
			t.Errorf("%.40s: %v", atLimit, err)
		}
	}
	for given, want := range map[string]string{
		`{"n":9007199254740993}`:           "n would be rounded",
		`[-9007199254740992.5]`:            "would be rounded",
		`1e400`:                            "overflows",
		`{"a":1,"\u0061":2}`:               "duplicate",
		`"\ud800"`:                         "not valid JSON",
		"\"\xff\"":                         "not valid JSON",
		`1 2`:                              "not valid JSON",
		nested(receipt.MaxNesting + 1):     "nested deeper",
		sized(receipt.MaxPayloadBytes + 1): "larger than",
		zeros(receipt.MaxPayloadBytes):     "larger than",
	} {
		if got, err := receipt.Canonical([]byte(given), receipt.V2JCS); got != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %.40s, %v; want %q", given, got, err, want)
		}
	}
}

func agreeWithOracle(t rapid.TB, text []byte) {
	for _, version := range versions {
		got, err := receipt.Canonical(text, version)
		// In a list, because the oracle takes no bare value.
		want := issuertest.Canonical([]jsontext.Value{text}, string(version))
		want = want[1 : len(want)-1]
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s under %s: got %s, %v; want %s", text, version, got, err, want)
		}
	}
}

// Text is drawn from around each boundary at which escaping or ordering changes.
var anyText = rapid.StringOfN(rapid.OneOf(rapid.Rune(), rapid.RuneFrom([]rune("\x00\x1f\"\\/a~\x7f\u0080\u2028\ud7ff\ue000\uffff\U00010000\U0010ffff"))), 0, 4, -1)

func anyValue(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), anyText.AsAny(), rapid.Float64Range(-math.MaxFloat64, math.MaxFloat64).AsAny(), rapid.Int32().AsAny(),
	}
	if depth > 0 {
		inner := anyValue(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 0, 4).AsAny(), rapid.MapOfN(anyText, inner, 0, 6).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestCanonicalBytesAgreeWithAnotherImplementation(t *testing.T) {
	objects := rapid.MapOfN(anyText, anyValue(2), 0, 12)
	rapid.Check(t, func(t *rapid.T) {
		text := jsontext.Value(issuertest.JSON(objects.Draw(t, "object")))
		agreeWithOracle(t, text)
		if err := text.Indent(jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true)); err != nil {
			t.Fatal(err)
		}
		agreeWithOracle(t, text)
	})
}

func FuzzCanonical(f *testing.F) {
	for _, seed := range []string{`{"b":[1.0,-0,1e21,null],"a":"\u00e9\\"}`, `{"😀":true,"\ue000":{}}`, `9007199254740993`, ` "\\\"" `} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		// The longer form has the stricter limit.
		if _, err := receipt.Canonical(text, receipt.V2); err == nil {
			agreeWithOracle(t, bytes.TrimPrefix(text, []byte("\uFEFF")))
		}
	})
}
