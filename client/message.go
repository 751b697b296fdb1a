package client

import (
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

// Policy holds the consumer's requirements for a verification. A sender cannot change
// them.
type Policy struct {
	// Expect is what the chain must satisfy. If it is empty, a chain from any pinned deployer
	// is acceptable.
	Expect api.Expect
	// Retain asks the service to keep accepted outputs. Otherwise it receives only their
	// digests.
	Retain bool
	// MaxBytes bounds a request's body, or a line of a stream. The default is 16 MiB.
	MaxBytes int
}

func (p *Policy) maxBytes() int {
	if p.MaxBytes <= 0 {
		return api.MaxBodyBytes
	}
	return p.MaxBytes
}

// Request returns the request that verifies a message under this policy.
func (p *Policy) Request(message *Message) api.Request {
	var request api.Request
	if p.Retain {
		request = NewRequest(message.Bundle, message.Output)
	} else {
		request = api.Request{Bundle: message.Bundle, OutputSHA256: new(receipt.Sum(message.Output))}
	}
	request.OutputSalt = message.OutputSalt
	request.Expect = new(p.Expect) // a copy, so that changing one request leaves the policy alone
	request.Retain = p.Retain
	return request
}

// Message is what a producer sends to a consumer: an output and its bundle. Nothing in it
// has been verified.
type Message struct {
	Bundle *receipt.Bundle
	// Output is the bytes to verify and to act on. If the producer sent output_json, they
	// are its RFC 8785 form, and not the text that arrived.
	Output []byte
	// OutputSalt is set if the leaf's output hash is salted. Keep it as secret as Output.
	OutputSalt *receipt.Salt
}

// messageJSON holds the members that a producer may send.
type messageJSON struct {
	Bundle       *receipt.Bundle `json:"bundle"`
	Output       *string         `json:"output"`
	OutputBase64 *string         `json:"output_base64"`
	OutputJSON   jsontext.Value  `json:"output_json"`
	OutputSalt   *receipt.Salt   `json:"output_salt"`
}

// ParseMessage reads a JSON object that has "bundle", one of "output", "output_base64" and
// "output_json", and "output_salt" if the leaf is salted. It refuses any other member, so
// a sender cannot set an expectation, an idempotency key or retention.
func ParseMessage(data []byte) (*Message, error) {
	var sent messageJSON
	if err := strictjson.Unmarshal(data, &sent); err != nil {
		return nil, err
	}
	return sent.message()
}

func (m *messageJSON) message() (*Message, error) {
	if m.Bundle == nil {
		return nil, errors.New("a message needs bundle")
	}
	output, err := m.output()
	if err != nil {
		return nil, err
	}
	return &Message{Bundle: m.Bundle, Output: output, OutputSalt: m.OutputSalt}, nil
}

func (m *messageJSON) output() ([]byte, error) {
	hasText, hasBase64, hasJSON := m.Output != nil, m.OutputBase64 != nil, m.OutputJSON != nil
	switch {
	case m.OutputJSON.Kind() == 'n':
		return nil, errors.New(`output_json is null, which could mean no output: leave it out, or send "output": "null"`)
	case hasText && !hasBase64 && !hasJSON:
		return []byte(*m.Output), nil
	case hasBase64 && !hasText && !hasJSON:
		output, err := base64.StdEncoding.DecodeString(*m.OutputBase64)
		if err != nil {
			return nil, fmt.Errorf("output_base64 must be standard base64 with padding: %w", err)
		}
		return output, nil
	case hasJSON && !hasText && !hasBase64:
		output, err := receipt.CanonicalJSON(m.OutputJSON)
		if err != nil {
			return nil, fmt.Errorf("output_json: %w", err)
		}
		return output, nil
	}
	return nil, errors.New("a message needs exactly one of output, output_base64 and output_json")
}
