package verify_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
)

// mismatched returns a request whose consumer holds other bytes than were signed.
func (w *world) mismatched(signed, held string) *verify.Request {
	request := parse(w.root(Releasing(signed)).Request(), verify.Act)
	request.Outputs = []verify.Output{verify.OutputOf(0, []byte(held))}
	return request
}

func TestAMismatchNamesReencodedText(t *testing.T) {
	type accident struct{ signed, held, want string }
	const (
		compact  = `{"b":[1.0,"\u00e9 <x>"],"a":{}}`
		python   = `{"b": [1.0, "\u00e9 <x>"], "a": {}}`
		indented = "{\n  \"b\": [\n    1.0,\n    \"\\u00e9 <x>\"\n  ],\n  \"a\": {}\n}"
	)
	accidents := []accident{
		{compact, indented, "other white space"},
		{python, compact, "other white space"},
		{indented + "\n", python, "other white space"},
		{strings.ReplaceAll(indented, "  ", "\t"), compact, "other white space"},
		{strings.ReplaceAll(indented, "  ", "    "), compact, "other white space"},
		{`{"a":{},"b":[1,"é <x>"]}`, python, "send it as output_json"},
		{compact, strings.Replace(python, " <x>", "<x>", 1), "SHA-256 is"},
		{"[]", strings.Repeat("[", 9000) + strings.Repeat("]", 9000), "SHA-256 is"},
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for _, mark := range []unicode.BOMPolicy{unicode.UseBOM, unicode.IgnoreBOM} {
			for saved, want := range map[string]string{
				"é\n😀": "saved as UTF-16", "é\n😀\r\n": "UTF-8; it also has a trailing newline", "é\r\n😀\r\n": "UTF-8; it also has CRLF", "e\n😀": "SHA-256 is",
			} {
				accidents = append(accidents, accident{"é\n😀", must.Get(unicode.UTF16(order, mark).NewEncoder().String(saved)), want})
			}
		}
	}
	w := newWorld(1)
	for _, a := range accidents {
		if got := plain.Judge(w.mismatched(a.signed, a.held), w.Registry()); got.Reason != api.OutputMismatch || !strings.Contains(got.Detail, a.want) {
			t.Errorf("%.60q for %q: got %q, want %q", a.held, a.signed, got.Detail, a.want)
		}
	}
}

// BenchmarkExplainMismatch tries every accident on the largest outputs that get them all.
func BenchmarkExplainMismatch(b *testing.B) {
	const size = 256 << 10
	for name, held := range map[string]string{
		"numbers": "[" + strings.Repeat("0,", size/2-2) + "0]",
		"nested":  strings.Repeat("[", size/2) + strings.Repeat("]", size/2),
	} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(1)
			request, registry := w.mismatched("other", held), w.Registry()
			b.ReportAllocs()
			for b.Loop() {
				if plain.Judge(request, registry).Reason != api.OutputMismatch {
					b.Fatal("the output must not match")
				}
			}
		})
	}
}
