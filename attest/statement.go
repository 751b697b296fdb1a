package attest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/receipt"
)

// DefaultLifetime is how long a receipt is valid if its statement gives no lifetime.
const DefaultLifetime = 24 * time.Hour

// Statement describes the receipt to sign. Most statements need only System, Output
// and, except at the root, Parent.
//
// A later step of a turn, or a later segment of a stream, may leave out System,
// Instance, Context, Audience and Lifetime. They then come from the receipt that it
// continues.
type Statement struct {
	// System names the agent.
	System string
	// Instance identifies this run of the agent. The default is a random id.
	Instance string

	// Output is the bytes that the receipt signs. For a large output, set OutputHash to
	// their plain SHA-256 instead. For an input or a tool result, the hash is salted
	// before it is signed: see [Chain.OutputSalt].
	Output     []byte
	OutputHash *receipt.Hash

	// Parent is the chain to extend, or nil for a root.
	Parent *Chain
	// Joins are further chains whose outputs this one used, such as parallel branches.
	// They go into depends_on and the auxiliary chains.
	Joins []*Chain
	// Answers are joined in the same way, once each has been checked against the
	// delegation that asked for it.
	Answers []Answer
	// CoSigners co-sign the edge to Parent. They must include the parent's deployer if
	// that is another deployer, and may include third parties.
	CoSigners []CoSigner

	// Design says how the receipt is linked to its parent. The default is SignedDAG if
	// the parent belongs to another deployer or there are CoSigners, and otherwise
	// LinkedList. Between deployers a verifier accepts only SignedDAG, unless the
	// parent's deployer settings waive consent.
	Design receipt.Design
	// Version is the schema version. The default is V2JCS.
	Version receipt.Version
	// Scope is the binding scope. The default is PerNTokens for a segment, PerToolCall
	// for a tool call or its result, and otherwise PerTurn.
	Scope receipt.Scope

	// CreatedAt is the receipt's creation time. The default is the current time.
	CreatedAt time.Time
	// Lifetime is how long the receipt is valid. The default is DefaultLifetime.
	Lifetime time.Duration

	// Lifecycle says how the instance came to exist. The default event is "new". Setting
	// only the event is enough: a reload gets its parent's count plus one, a branch gets
	// index 1, a composite is made of its parent and Joins, and a fine-tune is based on
	// its parent's system.
	Lifecycle receipt.Lifecycle
	// Event makes the receipt a step of a turn. Its ToolCalls, LatencyMS and a
	// call's CallID are filled in when left out. Its Arguments are signed in
	// clear, so build a tool call's event with [ToolCall.Event].
	Event *receipt.Event
	// Segment makes the receipt a piece of a stream.
	Segment *Segment

	// Terms bind every receipt below this one, and whatever those join.
	Terms *receipt.Terms

	// Approve, if set, can refuse the receipt once its defaults are filled in.
	Approve ApproveFunc

	// The remaining fields are copied into the payload unchanged.

	Context        receipt.Context
	Audience       []string
	Attributes     jsontext.Value
	MaxChildren    *int64
	Certifications []string
	IncidentCount  int64
	PrevTurnHash   *receipt.Hash
}

// An ApproveFunc sees a payload before any key or co-signer is used for it, and must
// not change it. If it returns an error, nothing is signed, and the caller gets that
// error. The payload's output hash and chain proof may not be final yet.
type ApproveFunc func(*receipt.Payload) error

func (approve ApproveFunc) check(p *receipt.Payload) error {
	if approve == nil {
		return nil
	}
	return approve(p)
}

// inherit fills in what the statement leaves out from the receipt that it continues.
func (st *Statement) inherit(from *receipt.Receipt) {
	st.System = cmp.Or(st.System, from.SystemID)
	st.Instance = cmp.Or(st.Instance, from.InstanceID)
	st.Lifetime = cmp.Or(st.Lifetime, from.ExpiresAt.Sub(from.CreatedAt))
	st.Context = receipt.Context{
		RequestID: cmp.Or(st.Context.RequestID, from.Context.RequestID),
		TraceID:   cmp.Or(st.Context.TraceID, from.Context.TraceID),
		TenantID:  cmp.Or(st.Context.TenantID, from.Context.TenantID),
		ActorID:   cmp.Or(st.Context.ActorID, from.Context.ActorID),
	}
	if st.Audience == nil {
		st.Audience = from.Audience
	}
}

// now returns the receipt's creation time. The first call fixes it, if the statement
// gives none.
func (st *Statement) now() time.Time {
	if st.CreatedAt.IsZero() {
		st.CreatedAt = receiptTime(time.Now())
	}
	return st.CreatedAt
}

// receiptTime returns t in UTC and in whole microseconds, which are the most that many
// readers' time types hold.
func receiptTime(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

// digestOf returns the plain SHA-256 of content that is given as bytes or as that hash.
func digestOf(output []byte, hash *receipt.Hash) (receipt.Hash, error) {
	switch {
	case hash == nil:
		return receipt.Sum(output), nil
	case output == nil:
		return *hash, nil
	}
	return receipt.Hash{}, errors.New("give the output or its hash, not both")
}

// payload returns the receipt's payload, without its chain proof.
func (st *Statement) payload(deployer string) (*receipt.Payload, error) {
	digest, err := digestOf(st.Output, st.OutputHash)
	if err != nil {
		return nil, err
	}
	st.completeLifecycle()
	p := &receipt.Payload{
		SchemaVersion:  cmp.Or(st.Version, receipt.V2JCS),
		Deployer:       deployer,
		SystemID:       st.System,
		InstanceID:     st.Instance,
		CreatedAt:      st.now(),
		ExpiresAt:      st.now().Add(cmp.Or(st.Lifetime, DefaultLifetime)),
		OutputHash:     digest,
		BindingScope:   cmp.Or(st.Scope, st.defaultScope()),
		Lifecycle:      st.Lifecycle,
		MaxChildren:    st.MaxChildren,
		Certifications: st.Certifications,
		IncidentCount:  st.IncidentCount,
		PrevTurnHash:   st.PrevTurnHash,
		Context:        st.Context,
		Audience:       st.Audience,
		Event:          st.Event,
		Segment:        st.Segment.member(),
		Attributes:     st.Attributes,
		Terms:          st.Terms,
	}
	_, _ = rand.Read(p.Nonce[:]) // crypto/rand never returns an error.
	if p.InstanceID == "" {
		p.InstanceID = rand.Text()
	}
	if st.Parent != nil {
		p.ParentID = &st.Parent.leaf.InstanceID
		p.AncestryDepth = st.Parent.Len()
	}
	for _, joined := range st.Joins {
		if !slices.Contains(p.DependsOn, joined.leaf.ID) {
			p.DependsOn = append(p.DependsOn, joined.leaf.ID)
		}
	}
	if err := st.Approve.check(p); err != nil {
		return nil, err
	}
	return p, nil
}

func (st *Statement) defaultScope() receipt.Scope {
	switch {
	case st.Segment != nil:
		return receipt.PerNTokens
	case st.Event != nil && (st.Event.Type == receipt.EventToolCall || st.Event.Type == receipt.EventToolResult):
		return receipt.PerToolCall
	}
	return receipt.PerTurn
}

// checkNextLeaf returns an error if no verifier could accept draft as the leaf of c,
// which has no leaf yet. Otherwise c is ready to be sealed.
func (c *Chain) checkNextLeaf(draft *receipt.Draft) error {
	if err := c.checkUnexpired(draft.CreatedAt); err != nil {
		return err
	}
	if c.parent != nil && c.parent.leaf.MaxChildren != nil && *c.parent.leaf.MaxChildren == 0 {
		return errors.New("the parent allows no children: its max_children is 0")
	}
	if err := c.checkLifecycle(draft); err != nil {
		return err
	}
	return c.placeUnderTerms(draft)
}

func (c *Chain) checkUnexpired(now time.Time) error {
	if !c.expires.IsZero() && !now.Before(c.expires) {
		return fmt.Errorf("a receipt that this one builds on expired at %s", c.expires.Format(time.RFC3339))
	}
	return nil
}
