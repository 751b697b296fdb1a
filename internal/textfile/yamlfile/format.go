package yamlfile

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v4"
)

// Format returns a value as YAML that Parse reads back unchanged. Like Parse, it goes by the
// value's JSON form.
func Format(value any) (string, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("encoding as JSON: %w", err)
	}
	node, err := readNode(jsontext.NewDecoder(bytes.NewReader(encoded)))
	if err != nil {
		return "", fmt.Errorf("converting to YAML: %w", err)
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(node); err != nil {
		return "", fmt.Errorf("encoding as YAML: %w", err)
	}
	err = encoder.Close()
	return text.String(), err
}

// simpleText matches the strings whose style is left to the YAML library. Others get double quotes,
// the only style that keeps any white space and any character.
var simpleText = regexp.MustCompile(`^[!-~][ -~\n]*$`)

func readNode(decoder *jsontext.Decoder) (*yaml.Node, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode}
	switch token.Kind() {
	case '{':
		node.Kind = yaml.MappingNode
	case '[':
		node.Kind = yaml.SequenceNode
	case '"':
		node.Tag = "!!str"
		node.Value = token.String()
		if !simpleText.MatchString(node.Value) || node.Value == "<<" { // The library leaves that bare, as a merge key.
			node.Style = yaml.DoubleQuotedStyle
		}
		return node, nil
	default:
		node.Value = token.String()
		return node, nil
	}
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		child, err := readNode(decoder)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = decoder.ReadToken()
	return node, err
}
