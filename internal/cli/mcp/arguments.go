package mcp

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

// JSONOutput is an output_json argument. Declare it as a pointer, so that null means that
// it was not given, as for the other arguments.
type JSONOutput struct {
	// Sent is the value as it arrived.
	Sent jsontext.Value
	// Canonical is the value's RFC 8785 form, which is what a receipt signs.
	Canonical []byte
}

// UnmarshalJSON refuses a value that has no canonical form, such as one with a repeated
// name.
func (o *JSONOutput) UnmarshalJSON(data []byte) (err error) {
	o.Sent = slices.Clone(data)
	o.Canonical, err = receipt.CanonicalJSON(data)
	return err
}

var schemas = map[reflect.Type]*jsonschema.Schema{
	reflect.TypeFor[receipt.Hash]():   {Type: "string", Pattern: "^[0-9a-fA-F]{64}$"},
	reflect.TypeFor[receipt.Salt]():   {Type: "string", Pattern: "^[0-9a-fA-F]{64}$"},
	reflect.TypeFor[receipt.KeyID]():  {Type: "string", Pattern: "^[0-9a-fA-F]{16}$"},
	reflect.TypeFor[jsontext.Value](): {Type: "object"},
	reflect.TypeFor[bundleArgument](): {Types: []string{"string", "object"}},
	reflect.TypeFor[JSONOutput]():     {Types: []string{"object", "array", "string", "number", "boolean"}},
	reflect.TypeFor[api.Expect]():     expectSchema(),
}

// expectSchema describes an expectation. Its members may not be null, because a value that
// failed to load would then silently demand nothing.
func expectSchema() *jsonschema.Schema {
	schema, err := jsonschema.For[api.Expect](nil)
	if err != nil {
		panic(err)
	}
	for _, member := range schema.Properties {
		member.Types = slices.DeleteFunc(member.Types, func(name string) bool { return name == "null" })
		if len(member.Types) == 1 {
			member.Type = member.Types[0]
			member.Types = nil
		}
	}
	return schema
}

// schemaFor derives the schema of a tool's arguments. A pointer or a slice may be null.
func schemaFor[In any]() *jsonschema.Schema {
	schema, err := jsonschema.For[In](&jsonschema.ForOptions{TypeSchemas: schemas})
	if err != nil {
		panic(err)
	}
	return schema
}

// readArguments decodes a tool's arguments strictly. An argument may be null only if its
// schema says so, and then counts as not given.
func readArguments(arguments []byte, schema *jsonschema.Schema, into any) error {
	var members map[string]jsontext.Value
	if len(arguments) > 0 {
		if err := errors.Join(strictjson.Unmarshal(arguments, into), json.Unmarshal(arguments, &members)); err != nil {
			return err
		}
	}
	for name, value := range members {
		property := schema.Properties[name]
		if value.Kind() == 'n' && (property == nil || !slices.Contains(property.Types, "null")) {
			return fmt.Errorf("%s is null: give it a value or leave it out", name)
		}
	}
	for _, name := range schema.Required {
		if members[name] == nil {
			return fmt.Errorf("%s is missing", name)
		}
	}
	return nil
}
