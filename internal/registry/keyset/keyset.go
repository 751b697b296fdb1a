// Package keyset reads and writes the JWK set in which a deployer publishes its keys, and makes
// and checks the statements in it. It decides nothing about trust, which is the registry's job.
// docs/partner-keys.md specifies the formats.
package keyset

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/strictjson"
)

const (
	// MaxBytes bounds a key set's JSON.
	MaxBytes = 256 << 10
	// MaxEntries bounds the keys of a set, and separately its revocation statements.
	MaxEntries = 100
)

// A Set is the content of a key set.
type Set struct {
	Keys        []Key
	Revocations []api.RevocationStatement
	// Faults describes the entries that Parse left out. They never quote the input.
	Faults []error
}

// A Key is a published key.
type Key struct {
	Public api.PublicKey
	// Endorsement is nil if the key has none.
	Endorsement *api.Endorsement
}

// Parse reads a key set. Every statement in the result is validly signed, and each endorsement is
// of the key that carries it. Parse leaves out a bad entry and notes it in Faults, so that one
// mistake cannot hold back a revocation. It ignores members that it does not know, as JWK requires.
func Parse(text []byte) (*Set, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("the key set is larger than %d KiB", MaxBytes>>10)
	}
	var document struct {
		Keys        []jsontext.Value `json:"keys"`
		Revocations []jsontext.Value `json:"revocations"`
	}
	if json.Unmarshal(strictjson.TrimBOM(text), &document) != nil || document.Keys == nil {
		return nil, errors.New(`the key set is not a JSON object with an array "keys"`)
	}
	if max(len(document.Keys), len(document.Revocations)) > MaxEntries {
		return nil, errTooMany
	}
	set := new(Set)
	for i, entry := range document.Keys {
		if err := set.parseKey(entry); err != nil {
			set.Faults = append(set.Faults, fmt.Errorf("keys[%d]: %w", i, err))
		}
	}
	for i, entry := range document.Revocations {
		statement, err := ParseRevocation(entry)
		if err != nil {
			set.Faults = append(set.Faults, fmt.Errorf("revocations[%d]: %w", i, err))
			continue
		}
		set.AddRevocation(statement)
	}
	return set, nil
}

var errTooMany = fmt.Errorf("a key set may hold at most %d keys and %[1]d revocation statements", MaxEntries)

// parseKey adds a key. If only its endorsement is bad, it adds the key without one, and still fails.
func (s *Set) parseKey(entry jsontext.Value) error {
	if entry.Kind() != '{' {
		return errors.New("the entry is not a JWK")
	}
	public, err := pubkey.ParseJSON(entry)
	if err != nil {
		return fmt.Errorf("the entry %w", err)
	}
	s.AddKey(Key{Public: public})
	var members struct {
		Endorsement *api.Endorsement `json:"endorsement"`
	}
	switch {
	case json.Unmarshal(entry, &members) != nil:
		return errors.New("the endorsement is malformed")
	case members.Endorsement == nil:
		return nil
	case members.Endorsement.Key != public:
		return errors.New("the endorsement is of another key")
	}
	if err := CheckEndorsement(members.Endorsement); err != nil {
		return err
	}
	s.AddKey(Key{Public: public, Endorsement: members.Endorsement})
	return nil
}

// ParseRevocation reads a revocation statement, and checks its signature.
func ParseRevocation(text []byte) (*api.RevocationStatement, error) {
	var statement api.RevocationStatement
	if json.Unmarshal(text, &statement) != nil || statement.Key == (api.PublicKey{}) {
		return nil, errors.New("this is not a revocation statement, as `attest revoke --out` writes one")
	}
	return &statement, CheckRevocation(&statement)
}

// AddKey adds a key. If the set has it already, only a new endorsement replaces the old one.
func (s *Set) AddKey(key Key) {
	i := slices.IndexFunc(s.Keys, func(other Key) bool { return other.Public == key.Public })
	if i < 0 {
		s.Keys = append(s.Keys, key)
	} else if key.Endorsement != nil {
		s.Keys[i] = key
	}
}

// AddRevocation adds a statement, unless the set has one for that key already.
func (s *Set) AddRevocation(statement *api.RevocationStatement) {
	if s.RevocationOf(statement.Key) == nil {
		s.Revocations = append(s.Revocations, *statement)
	}
}

// Has reports whether the set lists a key.
func (s *Set) Has(key api.PublicKey) bool {
	return slices.ContainsFunc(s.Keys, func(other Key) bool { return other.Public == key })
}

// RevocationOf returns the set's statement that revokes a key, or nil.
func (s *Set) RevocationOf(key api.PublicKey) *api.RevocationStatement {
	for i := range s.Revocations {
		if s.Revocations[i].Key == key {
			return &s.Revocations[i]
		}
	}
	return nil
}

// Marshal returns the set as indented JSON. It fails if a verifier would refuse the result.
func (s *Set) Marshal() ([]byte, error) {
	type jwk struct {
		Type        string           `json:"kty"`
		Curve       string           `json:"crv"`
		ID          string           `json:"kid"`
		X           string           `json:"x"`
		Endorsement *api.Endorsement `json:"endorsement,omitzero"`
	}
	document := struct {
		Keys        []jwk                     `json:"keys"`
		Revocations []api.RevocationStatement `json:"revocations,omitempty"`
	}{Revocations: s.Revocations}
	for _, key := range s.Keys {
		document.Keys = append(document.Keys, jwk{
			Type: "OKP", Curve: "Ed25519", ID: IDOf(key.Public).String(),
			X: base64.RawURLEncoding.EncodeToString(key.Public[:]), Endorsement: key.Endorsement,
		})
	}
	text, err := json.Marshal(document, jsontext.WithIndent("  "))
	if err != nil {
		return nil, err
	}
	text = append(text, '\n')
	_, err = Parse(text)
	return text, err
}
