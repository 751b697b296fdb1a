package receipt

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
)

// CanonicalJSON returns the bytes that a receipt signs for a JSON output: the value's
// RFC 8785 form. They stay the same when a relay changes white space, member order,
// escapes or the spelling of numbers.
//
// It applies a payload's rules, except for the limit on size. It therefore returns an
// error for invalid JSON, a repeated member name, a number that would be rounded or
// misread, and nesting deeper than [MaxNesting]. It skips a byte-order mark, and does
// not change value.
func CanonicalJSON(value []byte) ([]byte, error) {
	value = bytes.TrimPrefix(value, []byte("\uFEFF"))
	if err := checkNumbersAndNesting(value); err != nil {
		return nil, err
	}
	// A document would take tens of bytes for each value, which is too much for an output
	// that may be hundreds of times the size of a payload.
	canonical := jsontext.Value(bytes.Clone(value))
	if err := canonical.Canonicalize(); err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	return canonical, nil
}

func checkNumbersAndNesting(value []byte) error {
	// Canonicalize finds repeated names, so this pass need not remember them.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for {
		token, err := decoder.ReadToken()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("not valid JSON: %w", err)
		case decoder.StackDepth() > MaxNesting:
			return fmt.Errorf("the JSON is nested deeper than %d levels", MaxNesting)
		case token.Kind() != '0':
			continue
		}
		number := token.String()
		if err := jsonnumber.Check(number); err != nil {
			return fmt.Errorf("the number at %.200q is too long: %w", decoder.StackPointer(), err)
		}
		if _, err := exactNumber(number); err != nil {
			return fmt.Errorf("the number at %.200q %w", decoder.StackPointer(), err)
		}
	}
}
