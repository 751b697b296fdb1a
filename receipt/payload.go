package receipt

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Version is a payload's schema version. It selects the canonical form, and the
// members that are allowed.
type Version string

const (
	// V2JCS uses RFC 8785 as its canonical form, and allows the optional members, such
	// as context, audience, event and segment.
	V2JCS Version = "v2-jcs"
	// V2 is the older version. Its canonical form is RFC 8785 with every character from
	// U+007F up escaped.
	V2 Version = "v2"
)

// Scope says how much of an agent's work one receipt covers.
type Scope string

// The binding scopes.
const (
	PerSession  Scope = "per_session"
	PerTurn     Scope = "per_turn"
	PerToolCall Scope = "per_tool_call"
	PerNTokens  Scope = "per_n_tokens"
)

// Scopes lists every binding scope.
func Scopes() []Scope { return []Scope{PerSession, PerTurn, PerToolCall, PerNTokens} }

// Payload is what a receipt states. It is either decoded from a receipt's signed
// bytes, or built by hand for [NewDraft]. Signatures are always checked against
// [Draft.SignedBytes], never against this struct. docs/protocol.md defines each
// member.
type Payload struct {
	SchemaVersion  Version   `json:"schema_version"`
	Deployer       string    `json:"deployer"`
	SystemID       string    `json:"system_id"`
	InstanceID     string    `json:"instance_id"`
	CreatedAt      time.Time `json:"created_at"`
	ExpiresAt      time.Time `json:"expires_at"`
	ParentID       *string   `json:"parent_id"`
	AncestryDepth  int       `json:"ancestry_depth"`
	ChainProof     Proof     `json:"chain_proof"`
	OutputHash     Hash      `json:"output_hash"`
	Nonce          Nonce     `json:"nonce"`
	BindingScope   Scope     `json:"binding_scope"`
	Lifecycle      Lifecycle `json:"lifecycle"`
	MaxChildren    *int64    `json:"max_children"`
	Certifications []string  `json:"certifications"`
	IncidentCount  int64     `json:"incident_count"`
	PrevTurnHash   *Hash     `json:"prev_turn_hash"`

	// The remaining fields are optional, and are allowed only in V2JCS.

	Context    Context        `json:"context,omitzero"`
	Audience   []string       `json:"audience,omitzero"`
	DependsOn  []Hash         `json:"depends_on,omitzero"`
	Event      *Event         `json:"event,omitzero"`
	Segment    *Segment       `json:"segment,omitzero"`
	Attributes jsontext.Value `json:"attributes,omitzero"`
	Terms      *Terms         `json:"terms,omitzero"`
	// OutputSalted means that OutputHash is the Salt.Hash of the content's digest.
	OutputSalted bool `json:"output_salted,omitzero"`
}

// Context ties a receipt to the request that it served.
type Context struct {
	RequestID string `json:"request_id,omitzero"`
	TraceID   string `json:"trace_id,omitzero"`
	TenantID  string `json:"tenant_id,omitzero"`
	ActorID   string `json:"actor_id,omitzero"`
}

// LifecycleEvent says how an instance came to be.
type LifecycleEvent string

// The lifecycle events.
const (
	LifecycleNew       LifecycleEvent = "new"
	LifecycleReload    LifecycleEvent = "reload"
	LifecycleBranch    LifecycleEvent = "branch"
	LifecycleComposite LifecycleEvent = "composite"
	LifecycleFineTune  LifecycleEvent = "fine_tune"
)

// Lifecycle relates an instance to the ones that it came from.
type Lifecycle struct {
	Event        LifecycleEvent `json:"event"`
	BranchIndex  int64          `json:"branch_index"`
	ReloadCount  int64          `json:"reload_count"`
	Constituents []string       `json:"constituents"`
	BaseSystemID *string        `json:"base_system_id"`
}

// Segment gives a receipt's position in a stream or session. Index counts from 0,
// and Prev is the id of the previous segment, or nil for the first.
type Segment struct {
	SessionID string `json:"session_id"`
	Index     int64  `json:"index"`
	Prev      *Hash  `json:"prev"`
	Final     bool   `json:"final"`
}

func (p *Payload) decode(value field) {
	members := value.object()
	if members.node == nil {
		return // A chain of tiny values must not cost a whole decoding for each.
	}
	p.SchemaVersion = oneOf(members.need("schema_version"), V2JCS, V2)
	p.Deployer = members.need("deployer").name()
	p.SystemID = members.need("system_id").name()
	p.InstanceID = members.need("instance_id").name()
	p.CreatedAt = members.need("created_at").time()
	expiry := members.need("expires_at")
	p.ExpiresAt = expiry.time()
	if !p.CreatedAt.Before(p.ExpiresAt) {
		expiry.fail("must be later than created_at")
	}
	p.ParentID = nullable(members.need("parent_id"), field.name)
	p.AncestryDepth = int(members.need("ancestry_depth").between(0, MaxReceipts-1))
	p.ChainProof.decode(members.need("chain_proof"))
	p.OutputHash = members.need("output_hash").hash()
	members.need("nonce").hex(p.Nonce[:])
	scope := members.need("binding_scope")
	p.BindingScope = oneOf(scope, Scopes()...)
	p.Lifecycle.decode(members.need("lifecycle"))
	p.MaxChildren = nullable(members.need("max_children"), field.count)
	p.Certifications = list(members.need("certifications"), field.name)
	p.IncidentCount = members.need("incident_count").count()
	p.PrevTurnHash = nullable(members.need("prev_turn_hash"), field.hash)
	if p.SchemaVersion == V2JCS {
		p.decodeExtensions(members)
		if p.BindingScope == PerNTokens && p.Segment == nil {
			scope.fail("is per_n_tokens, which needs a segment")
		}
	}
	members.refuseOthers()
}

func (p *Payload) decodeExtensions(members field) {
	p.Context.decode(members.optional("context"))
	audience := members.optional("audience")
	p.Audience = list(audience, field.name)
	if len(p.Audience) == 0 {
		audience.fail("must name at least one consumer")
	}
	p.DependsOn = list(members.optional("depends_on"), field.hash)
	p.Event = nullable(members.optional("event"), decodeEvent)
	p.Segment = nullable(members.optional("segment"), decodeSegment)
	p.Attributes = members.optional("attributes").anyObject()
	p.Terms = nullable(members.optional("terms"), decodeTerms)
	salted := members.optional("output_salted")
	p.OutputSalted = salted.boolean()
	if p.OutputSalted && !p.MayBeSalted() {
		salted.fail("may be true only for an input or a tool_result event")
	}
}

func (c *Context) decode(value field) {
	members := value.object()
	c.RequestID = members.optional("request_id").name()
	c.TraceID = members.optional("trace_id").name()
	c.TenantID = members.optional("tenant_id").name()
	c.ActorID = members.optional("actor_id").name()
	members.refuseOthers()
}

func (l *Lifecycle) decode(value field) {
	members := value.object()
	l.Event = oneOf(members.need("event"), LifecycleNew, LifecycleReload, LifecycleBranch, LifecycleComposite, LifecycleFineTune)
	l.BranchIndex = members.need("branch_index").count()
	l.ReloadCount = members.need("reload_count").count()
	l.Constituents = list(members.need("constituents"), field.name)
	l.BaseSystemID = nullable(members.need("base_system_id"), field.name)
	members.refuseOthers()
}

func decodeSegment(value field) (s Segment) {
	members := value.object()
	s.SessionID = members.need("session_id").name()
	s.Index = members.need("index").count()
	prev := members.need("prev")
	s.Prev = nullable(prev, field.hash)
	if (s.Prev == nil) != (s.Index == 0) {
		prev.fail("must be null exactly when index is 0")
	}
	s.Final = members.need("final").boolean()
	members.refuseOthers()
	return s
}

// IsPiece reports whether the output may be only part of a stream. That is so for
// every segment, whatever its scope, except a final one at index 0. It is also so for
// a V2 receipt with the scope PerNTokens, because V2 has no segment member to show
// that the output is complete.
func (p *Payload) IsPiece() bool {
	if p.Segment == nil {
		return p.BindingScope == PerNTokens
	}
	return p.Segment.Index > 0 || !p.Segment.Final
}
