package carriage

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/receipt"
)

// An object holds the members of a JSON object.
type object map[string]jsontext.Value

func isAbsent(value jsontext.Value) bool {
	return len(value) == 0 || value.Kind() == 'n'
}

// parseObject reads an absent value as an empty object. It refuses repeated names and
// invalid Unicode at any depth.
func parseObject(value jsontext.Value) (object, error) {
	members := object{}
	if len(value) == 0 {
		return members, nil
	}
	if kind := value.Kind(); kind != '{' && kind != 'n' {
		return nil, errors.New("must be a JSON object")
	}
	if err := json.Unmarshal(value, &members); err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	if members == nil {
		return object{}, nil
	}
	return members, nil
}

// encode writes the members that are not nil. Their values are already valid JSON, so it
// does not scan them again.
func (o object) encode() jsontext.Value {
	size := len("{}")
	for name, value := range o {
		size += len(name) + len(`"":,`) + len(value)
	}
	text := append(make([]byte, 0, size), '{')
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if o[name] == nil {
			continue
		}
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = append(text, quote(name)...)
		text = append(text, ':')
		text = append(text, o[name]...)
	}
	return append(text, '}')
}

// encodeUnlessEmpty returns nil for an object with no members.
func (o object) encodeUnlessEmpty() jsontext.Value {
	if text := o.encode(); string(text) != "{}" {
		return text
	}
	return nil
}

func encodeArray(elements [][]byte) jsontext.Value {
	return slices.Concat([]byte{'['}, bytes.Join(elements, []byte{','}), []byte{']'})
}

func quote(text string) jsontext.Value {
	// The only error is for invalid UTF-8, which parsing has already refused.
	quoted, _ := jsontext.AppendQuote(nil, text)
	return quoted
}

func unquote(value jsontext.Value) (string, error) {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return "", errors.New("must be a string")
	}
	return text, nil
}

// A rule returns the normal form of a value that is present and not null. It returns nil
// if the normal form leaves the value out.
type rule func(jsontext.Value) (jsontext.Value, error)

// canonical returns the bytes to sign for a whole document.
func (r rule) canonical(value jsontext.Value) (jsontext.Value, error) {
	normal, err := r(value)
	if err != nil {
		return nil, err
	}
	return receipt.CanonicalJSON(normal)
}

// A field is a member of a protocol buffer message in its JSON form.
type field struct {
	name     string
	rule     rule
	required bool
}

// record returns the rule for an object with the given fields. It drops other members.
func record(fields ...field) rule {
	return func(value jsontext.Value) (jsontext.Value, error) {
		normal, err := readFields(value, fields)
		if err != nil {
			return nil, err
		}
		return normal.encode(), nil
	}
}

// oneOf is like record, for an object that must have exactly one of the choices.
func oneOf(choices []field, others ...field) rule {
	fields := slices.Concat(choices, others)
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = choice.name
	}
	return func(value jsontext.Value) (jsontext.Value, error) {
		normal, err := readFields(value, fields)
		if err != nil {
			return nil, err
		}
		present := 0
		for _, name := range names {
			if normal[name] != nil {
				present++
			}
		}
		if present != 1 {
			return nil, fmt.Errorf("needs exactly one of %s", strings.Join(names, ", "))
		}
		return normal.encode(), nil
	}
}

func readFields(value jsontext.Value, fields []field) (object, error) {
	members, err := parseObject(value)
	if err != nil {
		return nil, err
	}
	normal := make(object, len(fields))
	for _, f := range fields {
		normal[f.name], err = f.read(members)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
	}
	return normal, nil
}

func (f field) read(members object) (jsontext.Value, error) {
	value, named := members[f.name]
	// ProtoJSON readers also accept a field's original name.
	if original := snakeCase(f.name); original != f.name && members[original] != nil {
		if named {
			return nil, fmt.Errorf("is also given as %s", original)
		}
		value = members[original]
	}
	var normal jsontext.Value
	if !isAbsent(value) {
		var err error
		normal, err = f.rule(value)
		if err != nil {
			return nil, err
		}
	}
	if normal == nil && f.required {
		return nil, errors.New("is required")
	}
	return normal, nil
}

func snakeCase(name string) string {
	var snake strings.Builder
	for _, letter := range name {
		if unicode.IsUpper(letter) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(letter))
	}
	return snake.String()
}

// listOf returns the rule for an array. An empty one is left out.
func listOf(element rule) rule {
	return func(value jsontext.Value) (jsontext.Value, error) {
		var elements []jsontext.Value
		if json.Unmarshal(value, &elements) != nil {
			return nil, errors.New("must be an array")
		}
		var kept [][]byte
		for i, each := range elements {
			if isAbsent(each) {
				return nil, fmt.Errorf("element %d: must not be null", i)
			}
			normal, err := element(each)
			if err != nil {
				return nil, fmt.Errorf("element %d: %w", i, err)
			}
			if normal != nil {
				kept = append(kept, normal)
			}
		}
		if kept == nil {
			return nil, nil
		}
		return encodeArray(kept), nil
	}
}

// omitting returns a rule that also leaves out one normal form.
func omitting(omitted string, r rule) rule {
	return func(value jsontext.Value) (jsontext.Value, error) {
		normal, err := r(value)
		if string(normal) == omitted {
			return nil, err
		}
		return normal, err
	}
}

// without returns the rule for a free-form object. It removes the named members, and
// leaves the object out if it has no others.
func without(names ...string) rule {
	return func(value jsontext.Value) (jsontext.Value, error) {
		members, err := parseObject(value)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			delete(members, name)
		}
		return members.encodeUnlessEmpty(), nil
	}
}

func anyValue(value jsontext.Value) (jsontext.Value, error) { return value, nil }

func anyString(value jsontext.Value) (jsontext.Value, error) {
	if value.Kind() != '"' {
		return nil, errors.New("must be a string")
	}
	return value, nil
}

// flag leaves out false.
func flag(value jsontext.Value) (jsontext.Value, error) {
	switch value.Kind() {
	case 't':
		return value, nil
	case 'f':
		return nil, nil
	}
	return nil, errors.New("must be true or false")
}
