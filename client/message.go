package client

import (
	"encoding/base64"
	"errors"
	"fmt"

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
	Output []byte
	// OutputSalt is set if the leaf's output hash is salted. Keep it as secret as Output.
	OutputSalt *receipt.Salt
}

// ParseMessage reads a JSON object that has "bundle", either "output" or "output_base64",
// and "output_salt" if the leaf is salted. It refuses any other member, so a sender cannot
// set an expectation, an idempotency key or retention.
func ParseMessage(data []byte) (*Message, error) {
	var sent struct {
		Bundle       *receipt.Bundle `json:"bundle"`
		Output       *string         `json:"output"`
		OutputBase64 *string         `json:"output_base64"`
		OutputSalt   *receipt.Salt   `json:"output_salt"`
	}
	switch err := strictjson.Unmarshal(data, &sent); {
	case err != nil:
		return nil, err
	case sent.Bundle == nil || (sent.Output == nil) == (sent.OutputBase64 == nil):
		return nil, errors.New("a message needs bundle, and one of output and output_base64")
	case sent.Output != nil:
		return &Message{Bundle: sent.Bundle, Output: []byte(*sent.Output), OutputSalt: sent.OutputSalt}, nil
	}
	output, err := base64.StdEncoding.DecodeString(*sent.OutputBase64)
	if err != nil {
		return nil, fmt.Errorf("output_base64 must be standard base64 with padding: %w", err)
	}
	return &Message{Bundle: sent.Bundle, Output: output, OutputSalt: sent.OutputSalt}, nil
}
