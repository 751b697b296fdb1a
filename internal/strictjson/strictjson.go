// Package strictjson decodes JSON that comes from callers. It refuses anything that
// two parsers could read differently, and its errors describe the JSON rather than
// Go's types.
package strictjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
)

// ErrUnknownMember reports a JSON member that the target struct has no field for.
var ErrUnknownMember = errors.New("unknown member")

// TrimBOM returns data without a leading UTF-8 byte-order mark.
func TrimBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\uFEFF")) }

var strict = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.UnmarshalFromFunc(readFloat)))

// readFloat refuses a number that Go could misread. It is used for every float64,
// including one that is decoded into an any.
func readFloat(dec *jsontext.Decoder, into *float64) error {
	value, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if err := jsonnumber.Check([]byte(value)); err != nil {
		return err
	}
	return json.Unmarshal(value, into)
}

// Unmarshal decodes data into the value that into points to, skipping a byte-order
// mark. It refuses unknown and duplicate members, invalid Unicode, trailing data,
// and a float that Go could misread. Numbers inside a jsontext.Value are not
// checked. An error names the member at fault and never quotes its value, which may
// be a secret.
func Unmarshal(data []byte, into any) error {
	err := json.Unmarshal(TrimBOM(data), into, strict)
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return explainSyntax(syntax, data)
	}
	return explainMeaning("", err)
}

func explainSyntax(err *jsontext.SyntacticError, data []byte) error {
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return errors.New("a JSON object is needed, but there is nothing")
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}), bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		return errors.New("the JSON is UTF-16: send it as UTF-8")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the JSON is cut short at byte %d", err.ByteOffset)
	case err.JSONPointer == "":
		return fmt.Errorf("invalid JSON at byte %d: %w", err.ByteOffset, err.Err)
	}
	return fmt.Errorf("invalid JSON at byte %d, in %.200q: %w", err.ByteOffset, dotted(err.JSONPointer), err.Err)
}

// explainMeaning rewords the error for valid JSON that does not fit its Go type. If
// decoders are nested, it reports the innermost error, with the whole path to it.
func explainMeaning(outer jsontext.Pointer, err error) error {
	meaning, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	pointer := outer + meaning.JSONPointer
	if _, nested := errors.AsType[*json.SemanticError](meaning.Err); nested {
		return explainMeaning(pointer, meaning.Err)
	}
	where := fmt.Sprintf("%.200s", dotted(pointer))
	if where == "" {
		where = "the JSON"
	}
	switch {
	case errors.Is(meaning.Err, json.ErrUnknownName):
		return fmt.Errorf("%w %q", ErrUnknownMember, where)
	case meaning.Err == nil || meaning.GoType == reflect.TypeFor[time.Time]() || meaning.JSONValue != nil:
		return fmt.Errorf("%s must be %s", where, describe(meaning.GoType))
	}
	return fmt.Errorf("%s: %w", where, meaning.Err)
}

func dotted(pointer jsontext.Pointer) string {
	return strings.ReplaceAll(strings.TrimPrefix(string(pointer), "/"), "/", ".")
}

// describe says what JSON a Go type needs, in words that follow "must be".
func describe(t reflect.Type) string {
	if t == reflect.TypeFor[time.Time]() {
		return "an RFC 3339 time with an offset, such as 2027-01-02T09:00:00Z"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "an integer"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Array:
		return fmt.Sprintf("a string of %d hex digits", 2*t.Len())
	case reflect.Slice:
		return "a list"
	}
	return "an object"
}
