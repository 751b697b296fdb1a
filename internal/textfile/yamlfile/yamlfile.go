// Package yamlfile reads configuration that people write by hand, in YAML or JSON.
// It converts YAML to JSON and decodes that with [strictjson], so a type needs only
// its json tags, and both forms of a file are held to the same rules.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v4"

	"github.com/verifierd/verifierd/internal/strictjson"
)

// maxBytes limits the JSON that a file expands to, since aliases can make a short
// file arbitrarily large.
const maxBytes = 16 << 20

// Parse decodes text that holds one document. It refuses unknown and duplicate
// members. Pass it to textfile.ParseSetting to read a file in any encoding:
//
//	config, err := textfile.ParseSetting("--config", path, yamlfile.Parse[Config])
func Parse[T any](text []byte) (T, error) {
	var value T
	documents, err := Documents(text)
	if err != nil {
		return value, err
	}
	if len(documents) > 1 {
		return value, fmt.Errorf("the file holds %d documents, and must hold one", len(documents))
	}
	err = strictjson.Unmarshal(documents[0], &value)
	return value, err
}

// Documents returns each document in text as JSON. It skips empty documents, and
// returns an error if there are no others.
func Documents(text []byte) ([]jsontext.Value, error) {
	text = strictjson.TrimBOM(text)
	// YAML parsers refuse some valid JSON, such as escaped surrogate pairs.
	if jsontext.Value(text).IsValid() {
		return []jsontext.Value{text}, nil
	}
	var documents []jsontext.Value
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	c := newConverter(text)
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("not valid YAML or JSON: %w", err)
		}
		if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
			continue
		}
		if err := c.write(document.Content[0]); err != nil {
			return nil, err
		}
		documents = append(documents, bytes.Clone(c.output.Bytes()))
		c.output.Reset()
	}
	if len(documents) == 0 {
		return nil, errors.New("the file is empty")
	}
	return documents, nil
}

// converter writes YAML nodes as JSON.
type converter struct {
	lines   [][]rune
	output  bytes.Buffer
	encoder *jsontext.Encoder
}

// lineBreak matches what the YAML library counts as the end of a line.
var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

func newConverter(text []byte) *converter {
	c := &converter{}
	c.encoder = jsontext.NewEncoder(&c.output)
	for _, line := range lineBreak.Split(string(text), -1) {
		c.lines = append(c.lines, []rune(line))
	}
	return c
}

func (c *converter) write(node *yaml.Node) error {
	if c.encoder.OutputOffset() > maxBytes {
		return fmt.Errorf("the file expands to more than %d MiB", maxBytes>>20)
	}
	if c.isTagged(node) {
		return errorAt(node, "YAML reads a leading ! as a tag: put the value in quotes")
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.write(node.Alias)
	case yaml.SequenceNode:
		return c.writeCollection(node, jsontext.BeginArray, jsontext.EndArray)
	case yaml.MappingNode:
		return c.writeCollection(node, jsontext.BeginObject, jsontext.EndObject)
	default:
		return c.writeScalar(node)
	}
}

// isTagged reports whether node has an explicit tag. It looks at the source as well,
// because the library drops a lone "!", and would read "! has(x)" as "has(x)".
func (c *converter) isTagged(node *yaml.Node) bool {
	if node.Style&yaml.TaggedStyle != 0 {
		return true
	}
	if node.Line < 1 || node.Line > len(c.lines) {
		return false
	}
	line := c.lines[node.Line-1]
	column := node.Column - 1
	if node.Anchor != "" {
		column += len("&") + len([]rune(node.Anchor))
	}
	for column < len(line) && (line[column] == ' ' || line[column] == '\t') {
		column++
	}
	return column < len(line) && line[column] == '!'
}

func (c *converter) writeCollection(node *yaml.Node, begin, end jsontext.Token) error {
	if err := c.writeToken(node, begin); err != nil {
		return err
	}
	for i, child := range node.Content {
		write := c.write
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			write = c.writeName
		}
		if err := write(child); err != nil {
			return err
		}
	}
	return c.writeToken(node, end)
}

func (c *converter) writeName(node *yaml.Node) error {
	if node.Kind != yaml.ScalarNode || node.ShortTag() == "!!merge" || c.isTagged(node) {
		return errorAt(node, "a member's name must be plain text; merge keys (<<) are not supported")
	}
	return c.writeToken(node, jsontext.String(node.Value))
}

func (c *converter) writeScalar(node *yaml.Node) error {
	switch node.ShortTag() {
	case "!!null":
		// A list whose items are all commented out would otherwise read as no restriction.
		if node.Value == "" {
			return errorAt(node, "a value is missing: give one, or remove the member")
		}
		return c.writeToken(node, jsontext.Null)
	case "!!bool":
		return c.writeToken(node, jsontext.Bool(node.Value[0] == 't' || node.Value[0] == 'T'))
	case "!!int", "!!float":
		// Versions of YAML disagree about numbers such as 010, so only JSON's are read.
		if c.encoder.WriteValue(jsontext.Value(node.Value)) != nil {
			return errorAt(node, "write a number in plain decimal, or put the value in quotes if it is text")
		}
		return nil
	default:
		return c.writeToken(node, jsontext.String(node.Value))
	}
}

func (c *converter) writeToken(node *yaml.Node, token jsontext.Token) error {
	err := c.encoder.WriteToken(token)
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return errorAt(node, fmt.Sprintf("the member %q appears twice", node.Value))
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return errorAt(node, syntax.Err.Error())
	}
	return err
}

func errorAt(node *yaml.Node, problem string) error {
	return fmt.Errorf("line %d, column %d: %s", node.Line, node.Column, problem)
}
