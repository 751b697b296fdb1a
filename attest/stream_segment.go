package attest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/verifierd/verifierd/receipt"
)

// Segment gives a statement's position in a stream.
type Segment struct {
	// SessionID identifies the stream. The default is the session id of After, or a
	// random id for the first segment.
	SessionID string
	// After is the previous segment, or nil for the first. All segments of a stream have
	// the same parent, so After also supplies the defaults for the statement's Parent,
	// Event, Design and Terms.
	After *Chain
	// Final marks the last segment.
	Final bool
}

// member returns the payload's segment member, or nil for a nil Segment.
func (s *Segment) member() *receipt.Segment {
	switch {
	case s == nil:
		return nil
	case s.After == nil:
		return &receipt.Segment{SessionID: cmp.Or(s.SessionID, rand.Text()), Final: s.Final}
	}
	before := s.After.leaf
	return &receipt.Segment{SessionID: before.Segment.SessionID, Index: before.Segment.Index + 1, Prev: &before.ID, Final: s.Final}
}

// continueStream fills in the statement's defaults from the previous segment, if it
// has one. It returns an error if the two cannot belong to one stream.
func (st *Statement) continueStream(deployer string) error {
	if st.Segment == nil || st.Segment.After == nil {
		return nil
	}
	after := st.Segment.After
	before := after.leaf
	switch {
	case before == nil || before.Segment == nil:
		return errors.New("the receipt to continue from is not a segment")
	case before.Segment.Final:
		return errors.New("the stream has had its final segment")
	case st.Parent == nil:
		st.Parent = after.parent
	case st.Parent.leaf == nil || st.Parent.Len() != after.parent.Len() || !after.contains(st.Parent):
		return errors.New("all segments of a stream must have one parent")
	}
	// Every segment carries the event. Without it, the later segments of a prompt or a
	// tool result would look like an agent's answer.
	st.Event = cmp.Or(st.Event, before.Event)
	if st.Event != nil && (before.Event == nil || st.Event.Type != before.Event.Type) {
		return errors.New("all segments of a stream must have one type of event, or none")
	}
	// A consumer names one scope for a whole stream, so it would reject a segment of another.
	scope := cmp.Or(st.Scope, st.defaultScope())
	if (scope == receipt.PerNTokens) != (before.BindingScope == receipt.PerNTokens) {
		return fmt.Errorf("this segment's binding_scope is %.64q, but the one before has %q: either all segments or none must be per_n_tokens", scope, before.BindingScope)
	}
	st.inherit(before)
	// A child may attach to any segment, so each must carry the terms.
	st.Terms = cmp.Or(st.Terms, before.Terms)
	// Siblings share a parent, so an edge that needed consent once needs it each time.
	st.Design = cmp.Or(st.Design, before.ChainProof.Design)
	if deployer != before.Deployer || st.System != before.SystemID || st.Instance != before.InstanceID ||
		st.Context.TenantID != before.Context.TenantID || st.Segment.SessionID != "" && st.Segment.SessionID != before.Segment.SessionID {
		return errors.New("all segments of a stream must have one deployer, system, instance, tenant and session")
	}
	return nil
}
