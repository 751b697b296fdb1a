package sidecar

import (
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
	outputForms
	statementMembers

	Delegation *attest.Delegation `json:"delegation"`
	SystemID   string             `json:"system_id"`
	Context    receipt.Context    `json:"context"`
	Bundle     *bool              `json:"bundle"`
}

// statementMembers are the members of a request that cannot go with a delegation.
type statementMembers struct {
	Parent          *attest.Chain   `json:"parent"`
	ParentReceiptID *receipt.Hash   `json:"parent_receipt_id"`
	Joins           []*attest.Chain `json:"joins"`
	JoinReceiptIDs  []receipt.Hash  `json:"join_receipt_ids"`
	Answers         []answerRequest `json:"answers"`
	Grant           string          `json:"grant"`

	Event   *eventRequest   `json:"event"`
	Segment *segmentRequest `json:"segment"`

	InstanceID      string            `json:"instance_id"`
	Design          receipt.Design    `json:"design"`
	SchemaVersion   receipt.Version   `json:"schema_version"`
	BindingScope    receipt.Scope     `json:"binding_scope"`
	LifetimeSeconds *int64            `json:"lifetime_seconds"`
	Lifecycle       receipt.Lifecycle `json:"lifecycle"`
	Audience        []string          `json:"audience"`
	Attributes      *jsontext.Value   `json:"attributes"`
	MaxChildren     *int64            `json:"max_children"`
	Terms           *receipt.Terms    `json:"terms"`
	Certifications  []string          `json:"certifications"`
	IncidentCount   int64             `json:"incident_count"`
	PrevTurnHash    *receipt.Hash     `json:"prev_turn_hash"`
}

// An answerRequest is a child's answer, with the delegation whose turn it must close.
type answerRequest struct {
	Delegation *attest.Delegation `json:"delegation"`
	Bundle     *attest.Chain      `json:"bundle"`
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
	SessionID      string        `json:"session_id"`
	After          *attest.Chain `json:"after"`
	AfterReceiptID *receipt.Hash `json:"after_receipt_id"`
	Final          bool          `json:"final"`
}

type signAnswer struct {
	Bundle        *attest.Chain    `json:"bundle,omitzero"`
	Receipt       *receipt.Receipt `json:"receipt"`
	ReceiptID     receipt.Hash     `json:"receipt_id"`
	CallID        string           `json:"call_id,omitzero"`
	ArgumentsSalt attest.Salt      `json:"arguments_salt,omitzero"`
	OutputSalt    *receipt.Salt    `json:"output_salt,omitzero"`
}

// wantsBundle reports whether the answer has the whole bundle. By default it does, unless
// the request names what it continues by an id.
func (r *signRequest) wantsBundle() bool {
	if r.Bundle != nil {
		return *r.Bundle
	}
	return r.ParentReceiptID == nil && (r.Segment == nil || r.Segment.AfterReceiptID == nil)
}

// statement returns the request as a statement, without its event, chains and co-signers.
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
		Design:         r.Design,
		Version:        r.SchemaVersion,
		Scope:          r.BindingScope,
		Lifetime:       lifetime,
		Lifecycle:      r.Lifecycle,
		Context:        r.Context,
		Audience:       r.Audience,
		MaxChildren:    r.MaxChildren,
		Terms:          r.Terms,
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
	if r.isAbsent() && r.Event != nil && r.Event.Type == receipt.EventToolCall {
		return nil, nil
	}
	return r.hash()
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
