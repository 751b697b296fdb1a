package receipt_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/receipt"
)

func TestCanonicalJSON(t *testing.T) {
	large := `"` + strings.Repeat("x", 2*receipt.MaxPayloadBytes) + `"`
	for value, want := range map[string]string{
		"\uFEFF{ \"to\": \"\\u00e9\",\r\n \"amount\": 1.0e2 }\n": `{"amount":100,"to":"é"}`,
		`[-0, -0.0, 1e21, null]`:                                 `[0,0,1e+21,null]`,
		large:                                                    large,
	} {
		given := []byte(value)
		if got, err := receipt.CanonicalJSON(given); err != nil || string(got) != want || string(given) != value {
			t.Errorf("%.40q gives %.40q, %v", value, got, err)
		}
	}
	for value, want := range map[string]string{
		``:                        "not valid JSON",
		`1 2`:                     "not valid JSON",
		`{"a":1,"\u0061":2}`:      "duplicate",
		`"\ud800"`:                "not valid JSON",
		`{"id":9007199254740993}`: `"/id" would be rounded`,
		`[1e999]`:                 "overflows",
		`1e000001000000`:          "too long",
		strings.Repeat("[", 33) + strings.Repeat("]", 33): "nested deeper",
	} {
		if _, err := receipt.CanonicalJSON([]byte(value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", value, err, want)
		}
	}
}

func FuzzCanonicalJSONAgreesWithPayloads(f *testing.F) {
	for _, seed := range []string{
		`{"b":[1.50,-0,1E-7],"\ud83d\ude00":"\u007f\u2028<","\uffff":{}}`, `123456789012345678`, `1e-999`, `{"a":1,"a":1}`,
		strings.Repeat("[", receipt.MaxNesting) + strings.Repeat("]", receipt.MaxNesting),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		value = value[:min(len(value), receipt.MaxPayloadBytes/8)] // so that the canonical form fits in a payload
		want, wantErr := receipt.Canonical(value, receipt.V2JCS)
		got, err := receipt.CanonicalJSON(value)
		if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, want) {
			t.Errorf("got %q, %v, but a payload has %q, %v", got, err, want, wantErr)
		}
	})
}
