package sidecar

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

// signRequest is the body of POST /sign. A member that goes into the payload has the
// same name as it has there.
type signRequest struct {
	Output       *string       `json:"output"`
	OutputBase64 *string       `json:"output_base64"`
	OutputSHA256 *receipt.Hash `json:"output_sha256"`

	Parent *attest.Chain   `json:"parent"`
	Joins  []*attest.Chain `json:"joins"`
	Grant  string          `json:"grant"`

	Event   *eventRequest   `json:"event"`
	Segment *segmentRequest `json:"segment"`

	SystemID        string            `json:"system_id"`
	InstanceID      string            `json:"instance_id"`
	Design          receipt.Design    `json:"design"`
	SchemaVersion   receipt.Version   `json:"schema_version"`
	BindingScope    receipt.Scope     `json:"binding_scope"`
	LifetimeSeconds *int64            `json:"lifetime_seconds"`
	Lifecycle       receipt.Lifecycle `json:"lifecycle"`
	Context         receipt.Context   `json:"context"`
	Audience        []string          `json:"audience"`
	Attributes      *jsontext.Value   `json:"attributes"`
	MaxChildren     *int64            `json:"max_children"`
	Certifications  []string          `json:"certifications"`
	IncidentCount   int64             `json:"incident_count"`
	PrevTurnHash    *receipt.Hash     `json:"prev_turn_hash"`
}

type eventRequest struct {
	receipt.Event
	// LatencyMS takes the place of the event's own member while decoding.
	LatencyMS      *payloadNumber `json:"latency_ms"`
	ClearArguments []string       `json:"clear_arguments"`
}

// A payloadNumber is a float that is read under a payload's rules, which refuse a
// number that would be misread or rounded. That must happen while decoding,
// because a float64 no longer shows what the caller wrote.
type payloadNumber float64

func (n *payloadNumber) UnmarshalJSON(text []byte) error {
	canonical, err := receipt.Canonical(text, receipt.V2JCS)
	if err != nil {
		return err
	}
	return json.Unmarshal(canonical, (*float64)(n))
}

type segmentRequest struct {
	SessionID string        `json:"session_id"`
	After     *attest.Chain `json:"after"`
	Final     bool          `json:"final"`
}

type signAnswer struct {
	Bundle        *attest.Chain `json:"bundle"`
	ReceiptID     receipt.Hash  `json:"receipt_id"`
	CallID        string        `json:"call_id,omitzero"`
	ArgumentsSalt attest.Salt   `json:"arguments_salt,omitzero"`
	OutputSalt    *receipt.Salt `json:"output_salt,omitzero"`
}

// sign serves POST /sign.
func (s *Sidecar) sign(ctx context.Context, request *signRequest) (signAnswer, error) {
	var answer signAnswer
	statement, err := request.statement()
	if err != nil {
		return signAnswer{}, err
	}
	if request.Event != nil {
		statement.Event, answer.ArgumentsSalt, err = request.Event.concealed()
		if err != nil {
			return signAnswer{}, err
		}
	}
	if request.Grant != "" {
		statement.CoSigners, err = s.partners.Consent(request.Parent, request.Grant)
		if err != nil {
			return signAnswer{}, err
		}
	}
	answer.Bundle, err = s.signer.Sign(ctx, statement)
	if err != nil {
		return signAnswer{}, err
	}
	leaf := answer.Bundle.Leaf()
	answer.ReceiptID = leaf.ID
	answer.OutputSalt = answer.Bundle.OutputSalt()
	if leaf.Event != nil {
		answer.CallID = leaf.Event.CallID
	}
	s.log.Info("signed", "receipt_id", leaf.ID, "system_id", leaf.SystemID)
	return answer, nil
}

// statement returns the request as a statement, without its event and co-signers.
func (r *signRequest) statement() (attest.Statement, error) {
	lifetime, err := lifetimeOf(r.LifetimeSeconds)
	if err != nil {
		return attest.Statement{}, err
	}
	outputHash, err := r.outputHash()
	if err != nil {
		return attest.Statement{}, err
	}
	statement := attest.Statement{
		System:         r.SystemID,
		Instance:       r.InstanceID,
		OutputHash:     outputHash,
		Parent:         r.Parent,
		Joins:          r.Joins,
		Design:         r.Design,
		Version:        r.SchemaVersion,
		Scope:          r.BindingScope,
		Lifetime:       lifetime,
		Lifecycle:      r.Lifecycle,
		Segment:        (*attest.Segment)(r.Segment),
		Context:        r.Context,
		Audience:       r.Audience,
		MaxChildren:    r.MaxChildren,
		Certifications: r.Certifications,
		IncidentCount:  r.IncidentCount,
		PrevTurnHash:   r.PrevTurnHash,
	}
	if r.Attributes != nil {
		statement.Attributes = *r.Attributes
	}
	return statement, nil
}

// outputHash returns the SHA-256 of the output, whichever form it was given in.
// It returns nil for a tool call that gives none.
func (r *signRequest) outputHash() (*receipt.Hash, error) {
	var given []receipt.Hash
	if r.Output != nil {
		given = append(given, receipt.Sum([]byte(*r.Output)))
	}
	if r.OutputBase64 != nil {
		output, err := base64.StdEncoding.DecodeString(*r.OutputBase64)
		if err != nil {
			return nil, fmt.Errorf("output_base64: %w", err)
		}
		given = append(given, receipt.Sum(output))
	}
	if r.OutputSHA256 != nil {
		given = append(given, *r.OutputSHA256)
	}
	switch {
	case len(given) == 1:
		return &given[0], nil
	case len(given) == 0 && r.Event != nil && r.Event.Type == receipt.EventToolCall:
		return nil, nil // A tool call needs no output.
	}
	return nil, errors.New("give exactly one of output, output_base64 and output_sha256")
}

// concealed returns the event with a tool call's arguments replaced by salted
// hashes, and the salt. If the caller sent arguments_hash, the event is unchanged
// and the salt is zero.
func (r *eventRequest) concealed() (*receipt.Event, attest.Salt, error) {
	event := r.Event
	event.LatencyMS = (*float64)(r.LatencyMS)
	if event.Type != receipt.EventToolCall || event.ArgumentsHash != nil {
		if len(r.ClearArguments) > 0 {
			return nil, attest.Salt{}, errors.New("event.clear_arguments goes only with the arguments of a tool_call")
		}
		return &event, attest.Salt{}, nil
	}
	hidden, salt, err := attest.ToolCall{Arguments: event.Arguments, Clear: r.ClearArguments}.Event()
	if err != nil {
		return nil, salt, fmt.Errorf("event.%w", err)
	}
	event.Arguments = hidden.Arguments
	event.ArgumentsHash = hidden.ArgumentsHash
	return &event, salt, nil
}

// lifetimeOf converts lifetime_seconds to a duration. An absent member gives zero,
// which selects the default, so an explicit 0 is refused.
func lifetimeOf(seconds *int64) (time.Duration, error) {
	if seconds == nil {
		return 0, nil
	}
	if *seconds < 1 || *seconds > math.MaxInt32 {
		return 0, fmt.Errorf("lifetime_seconds must be from 1 to %d", math.MaxInt32)
	}
	return time.Duration(*seconds) * time.Second, nil
}
