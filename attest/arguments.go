package attest

import (
	"bytes"
	"crypto/hmac"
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
	// Arguments is any value that encodes as a JSON object. Nil means an empty object.
	// To pass JSON text, use a [jsontext.Value].
	Arguments any
	// Clear names the arguments to sign in clear text. All others are signed as salted
	// hashes, because receipts are stored permanently and are sent to partners.
	Clear      []string
	References []receipt.Reference
}

// Event returns the call as an event for a [Statement], and the new salt that hides
// its arguments. Keep the salt if you may need to prove the arguments. It returns an
// error if they are not a JSON object, or contain a number that a double cannot
// hold.
func (c ToolCall) Event() (event *receipt.Event, salt Salt, err error) {
	salt = Salt(receipt.NewSalt())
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

// Salt is a random value that stops anyone from guessing a tool call's arguments
// from their hash. Its text form is hex.
type Salt [32]byte

// MarshalText writes lower-case hex.
func (s Salt) MarshalText() ([]byte, error) { return receipt.Hash(s).MarshalText() }

// UnmarshalText reads hex in either case.
func (s *Salt) UnmarshalText(text []byte) error { return (*receipt.Hash)(s).UnmarshalText(text) }

// Hash returns the SHA-256 of the salt followed by the arguments in RFC 8785 form.
// Compare it with an event's ArgumentsHash to prove what the arguments were.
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

// For returns the salt for one argument, which is the HMAC-SHA-256 of its name under
// s. When a call has some arguments in clear text, each other argument is signed as
// {"salted_sha256": s.For(name).Hash({name: value})}. Revealing one argument's salt
// therefore does not help anyone to guess the others.
func (s Salt) For(name string) Salt {
	mac := hmac.New(sha256.New, s[:])
	mac.Write([]byte(name))
	return Salt(mac.Sum(nil))
}

// conceal returns the arguments with each one that inClear does not name replaced by
// its salted hash.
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
	if err != nil {
		return nil, err
	}
	switch jsontext.Value(encoded).Kind() {
	case 'n':
		return jsontext.Value("{}"), nil
	case '{':
		return encoded, refuseRounding(encoded)
	}
	return nil, errors.New("must be a JSON object")
}

// refuseRounding returns an error if the JSON has a number that canonicalization
// would change. Otherwise one hash could stand for two different numbers, or for a
// different number from the one that the tool reads.
func refuseRounding(value []byte) error {
	dec := jsontext.NewDecoder(bytes.NewBuffer(value))
	for {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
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
