package carriage

import (
	"errors"
	"fmt"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// ExtensionURI identifies the A2A extension. It is also the key of the evidence in
	// an A2A object's metadata.
	ExtensionURI = "https://github.com/verifierd/verifierd/a2a/evidence/v1"
	// MetaKey is the key of the evidence in an MCP object's _meta.
	MetaKey = "io.github.verifierd/evidence"
)

// Extension returns the entry for an agent card's capabilities.extensions. It is required
// wherever a caller must send a delegation.
func Extension(required bool) a2a.AgentExtension {
	return a2a.AgentExtension{
		URI:         ExtensionURI,
		Description: "Tasks carry a signed delegation, and answers carry signed receipts.",
		Required:    required,
	}
}

// Evidence is what travels with signed content. It has either a Delegation or a Chain.
// Nothing in parsed evidence has been verified.
type Evidence struct {
	// Delegation accompanies an A2A request.
	Delegation *attest.Delegation `json:"delegation,omitzero"`
	// Chain accompanies anything else, and its leaf signs the content.
	Chain *attest.Chain `json:"bundle,omitzero"`
	// Salt is set if the leaf's hash of the content is salted.
	Salt *receipt.Salt `json:"output_salt,omitzero"`
}

// A block is evidence as it is written.
type block struct {
	Evidence
	// Task is the whole answer, in the status update that closes a stream.
	Task jsontext.Value `json:"task,omitzero"`
}

func (b *block) validate() error {
	switch {
	case (b.Delegation == nil) == (b.Chain == nil):
		return errors.New("it needs exactly one of delegation and bundle")
	case b.Delegation != nil && (b.Salt != nil || b.Task != nil):
		return errors.New("a delegation must be its only member")
	}
	return nil
}

// A slot is the place of the evidence in a JSON object: the names of the members that
// lead to it.
type slot []string

// read returns the block in the slot, or nil if there is none.
func (s slot) read(value jsontext.Value) (*block, error) {
	for _, name := range s {
		members, err := parseObject(value)
		if err != nil {
			return nil, err
		}
		value = members[name]
		if isAbsent(value) {
			return nil, nil
		}
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return nil, errors.New("the evidence must be a string that holds JSON")
	}
	found := new(block)
	err := strictjson.Unmarshal([]byte(text), found)
	if err == nil {
		err = found.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the evidence is malformed: %w", err)
	}
	return found, nil
}

// detach is like read, for a slot in which no task may travel.
func (s slot) detach(value jsontext.Value) (*Evidence, error) {
	found, err := s.read(value)
	switch {
	case err != nil || found == nil:
		return nil, err
	case found.Task != nil:
		return nil, errMisplacedTask
	}
	return &found.Evidence, nil
}

var errMisplacedTask = errors.New("only the evidence of a stream's closing status update may hold a task")

// attach returns the object with the evidence in the slot. Nil evidence changes nothing.
func (s slot) attach(value jsontext.Value, evidence *Evidence) (jsontext.Value, error) {
	if evidence == nil {
		return value, nil
	}
	return s.write(value, &block{Evidence: *evidence})
}

// write puts the block in the slot as a string, which any relay passes on untouched. From an
// object it might drop a null, and so break a signature.
func (s slot) write(value jsontext.Value, b *block) (jsontext.Value, error) {
	if err := b.validate(); err != nil {
		return nil, fmt.Errorf("attach the evidence: %w", err)
	}
	text, err := json.Marshal(b)
	if err != nil {
		return nil, fmt.Errorf("encode the evidence: %w", err)
	}
	return s.set(value, quote(string(text)))
}

func (s slot) set(value, content jsontext.Value) (jsontext.Value, error) {
	if len(s) == 0 {
		return content, nil
	}
	members, err := parseObject(value)
	if err != nil {
		return nil, err
	}
	members[s[0]], err = s[1:].set(members[s[0]], content)
	if err != nil {
		return nil, err
	}
	return members.encode(), nil
}
