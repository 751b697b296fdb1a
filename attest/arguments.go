package attest

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gowebpki/jcs"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
	"github.com/verifierd/verifierd/receipt"
)

// ToolCall describes a call to a tool, and the policy's decision on it.
type ToolCall struct {
	// ID pairs the call with its result. The default is random.
	ID     string
	Tool   receipt.Tool
	Policy receipt.Policy
	// Arguments is anything that encodes as a JSON object; nil is an empty one.
	// Pass JSON text as a [jsontext.Value].
	Arguments any
	// Clear names the arguments to sign as they are. Receipts are stored for
	// good and travel to partners, so the others are signed as salted hashes.
	Clear      []string
	References []receipt.Reference
}

// Event returns the call as an event, and the new salt that hides its arguments.
func (c ToolCall) Event() (event *receipt.Event, salt Salt, err error) {
	_, _ = rand.Read(salt[:]) // never fails
	event = &receipt.Event{Type: receipt.EventToolCall, CallID: c.ID, Tool: c.Tool, Policy: c.Policy, References: c.References}
	if len(c.Clear) == 0 {
		event.ArgumentsHash = new(receipt.Hash)
		*event.ArgumentsHash, err = salt.Hash(c.Arguments)
	} else {
		event.Arguments, err = salt.conceal(c.Arguments, c.Clear)
	}
	if err != nil {
		return nil, Salt{}, fmt.Errorf("arguments: %w", err)
	}
	return event, salt, nil
}

// Salt keeps short arguments from being guessed from their hash. As text it is hex.
type Salt [32]byte

// MarshalText writes lower-case hex.
func (s Salt) MarshalText() ([]byte, error) { return receipt.Hash(s).MarshalText() }

// UnmarshalText reads hex in either case.
func (s *Salt) UnmarshalText(text []byte) error { return (*receipt.Hash)(s).UnmarshalText(text) }

// Hash returns SHA-256 of the salt followed by the arguments in RFC 8785 form.
func (s Salt) Hash(arguments any) (receipt.Hash, error) {
	object, err := encodeArguments(arguments)
	if err != nil {
		return receipt.Hash{}, err
	}
	canonical, err := jcs.Transform(object)
	if err != nil {
		return receipt.Hash{}, err
	}
	return receipt.Sum(append(s[:], canonical...)), nil
}

// For returns the salt of one argument, HMAC-SHA-256 of its name. That argument
// is signed as {"salted_sha256": s.For(name).Hash({name: value})}, so proving
// it lays no other argument open to guessing.
func (s Salt) For(name string) Salt {
	mac := hmac.New(sha256.New, s[:])
	mac.Write([]byte(name))
	return Salt(mac.Sum(nil))
}

func (s Salt) conceal(arguments any, inClear []string) (jsontext.Value, error) {
	object, err := encodeArguments(arguments)
	if err != nil {
		return nil, err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(object, &members); err != nil {
		return nil, err
	}
	for name, value := range members {
		if slices.Contains(inClear, name) {
			continue
		}
		hash, err := s.For(name).Hash(map[string]jsontext.Value{name: value})
		if err != nil {
			return nil, err
		}
		members[name] = jsontext.Value(`{"salted_sha256":"` + hash.String() + `"}`)
	}
	return json.Marshal(members)
}

func encodeArguments(arguments any) (jsontext.Value, error) {
	encoded, err := json.Marshal(arguments)
	switch kind := jsontext.Value(encoded).Kind(); {
	case err != nil:
		return nil, err
	case kind == 'n':
		return jsontext.Value("{}"), nil
	case kind != '{':
		return nil, errors.New("must be a JSON object")
	}
	return encoded, refuseRounding(encoded)
}

// refuseRounding keeps one hash from standing for two different numbers, or
// for another number than the one that the tool will read.
func refuseRounding(value []byte) error {
	dec := jsontext.NewDecoder(bytes.NewBuffer(value))
	for {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if token.Kind() != '0' {
			continue
		}
		if err := jsonnumber.Check(token.String()); err != nil {
			return fmt.Errorf("the number at %.200q is too long: %w", dec.StackPointer(), err)
		}
		if _, err := receipt.Canonical([]byte(token.String()), receipt.V2JCS); err != nil {
			return fmt.Errorf("the number at %.200q does not fit a double: send it as a string", dec.StackPointer())
		}
	}
}
