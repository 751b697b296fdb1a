package receipt

import "github.com/go-json-experiment/json/jsontext"

// EventType names one kind of step in an agent's turn.
type EventType string

// The event types.
const (
	EventInput      EventType = "input"
	EventToolCall   EventType = "tool_call"
	EventToolResult EventType = "tool_result"
	EventOutput     EventType = "output"
)

// EventTypes lists every event type.
func EventTypes() []EventType {
	return []EventType{EventInput, EventToolCall, EventToolResult, EventOutput}
}

// Event describes one step of an agent's turn. The payload's OutputHash signs the
// step's content, such as the prompt or the tool result.
type Event struct {
	Type       EventType   `json:"type"`
	References []Reference `json:"references,omitzero"`

	// CallID pairs a tool call with its result.
	CallID string `json:"call_id,omitzero"`

	// These fields are set on a tool call, which has exactly one of Arguments and
	// ArgumentsHash.
	Tool          Tool           `json:"tool,omitzero"`
	Arguments     jsontext.Value `json:"arguments,omitzero"`
	ArgumentsHash *Hash          `json:"arguments_hash,omitzero"`
	Policy        Policy         `json:"policy,omitzero"`

	// These fields are set on a tool result.
	Status    *int64   `json:"status,omitzero"`
	LatencyMS *float64 `json:"latency_ms,omitzero"`

	// ToolCalls is set on an output. It counts the turn's calls, denied ones included.
	ToolCalls *int64 `json:"tool_calls,omitzero"`
}

// Reference names a document or record that a step used.
type Reference struct {
	SHA256 Hash   `json:"sha256"`
	Label  string `json:"label,omitzero"`
}

// Tool identifies what was called.
type Tool struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	Endpoint string `json:"endpoint,omitzero"`
	Scope    string `json:"scope,omitzero"`
}

// Decision is a policy's answer to a tool call.
type Decision string

// The decisions.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
)

// Policy records which rule allowed or denied a tool call.
type Policy struct {
	ID       string   `json:"id"`
	Version  string   `json:"version"`
	Decision Decision `json:"decision"`
	Rule     string   `json:"rule,omitzero"`
	Consent  string   `json:"consent,omitzero"`
}

func decodeEvent(value field) (e Event) {
	members := value.object()
	e.Type = oneOf(members.need("type"), EventTypes()...)
	e.References = list(members.optional("references"), decodeReference)
	switch e.Type {
	case EventToolCall:
		e.CallID = members.need("call_id").name()
		e.Tool.decode(members.need("tool"))
		e.Arguments = members.optional("arguments").anyObject()
		e.ArgumentsHash = nullable(members.optional("arguments_hash"), field.hash)
		if (e.Arguments == nil) == (e.ArgumentsHash == nil) {
			value.fail("must have exactly one of arguments and arguments_hash")
		}
		e.Policy.decode(members.need("policy"))
	case EventToolResult:
		e.CallID = members.need("call_id").name()
		e.Status = new(members.need("status").integer())
		latency := members.need("latency_ms")
		e.LatencyMS = new(latency.number())
		if *e.LatencyMS < 0 {
			latency.fail("must not be negative")
		}
	case EventOutput:
		e.ToolCalls = new(members.need("tool_calls").integer())
	}
	members.refuseOthers()
	return e
}

func decodeReference(value field) (r Reference) {
	members := value.object()
	r.SHA256 = members.need("sha256").hash()
	r.Label = members.optional("label").name()
	members.refuseOthers()
	return r
}

func (t *Tool) decode(value field) {
	members := value.object()
	t.Name = members.need("name").name()
	t.Version = members.need("version").name()
	endpoint := members.optional("endpoint")
	t.Endpoint = endpoint.string()
	if len(t.Endpoint) > MaxEndpointBytes {
		endpoint.fail("must be at most %d bytes long", MaxEndpointBytes)
	}
	t.Scope = members.optional("scope").name()
	members.refuseOthers()
}

func (p *Policy) decode(value field) {
	members := value.object()
	p.ID = members.need("id").name()
	p.Version = members.need("version").name()
	p.Decision = oneOf(members.need("decision"), Allow, Deny)
	p.Rule = members.optional("rule").name()
	p.Consent = members.optional("consent").name()
	members.refuseOthers()
}
