package carriage

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var requestSlot = slot{"message", "metadata", ExtensionURI}

// Request is the params of SendMessage or SendStreamingMessage, in normal form.
type Request struct {
	// Params is a decoded copy to read. Changing it does not change the request.
	Params *a2a.SendMessageRequest

	canonical jsontext.Value
}

// ParseRequest reads the params of SendMessage or SendStreamingMessage. The evidence is nil
// if there is none, and otherwise has a Delegation. The error for a request that asks for
// push notifications wraps [a2a.ErrPushNotificationNotSupported].
func ParseRequest(params []byte) (*Request, *Evidence, error) {
	canonical, err := requestRule.canonical(params)
	if err != nil {
		return nil, nil, err
	}
	evidence, err := requestSlot.detach(params)
	if err != nil {
		return nil, nil, err
	}
	if evidence != nil && evidence.Delegation == nil {
		return nil, nil, errors.New("the evidence of a request must be a delegation")
	}
	request := &Request{canonical: canonical}
	if err := json.Unmarshal(canonical, &request.Params, withFastParts); err != nil {
		return nil, nil, fmt.Errorf("decode the request: %w", err)
	}
	return request, evidence, nil
}

// Bytes returns the task that a delegation or an input signs. The caller must not change it.
func (r *Request) Bytes() []byte { return r.canonical }

// Wire returns the params to send, with the evidence unless that is nil.
func (r *Request) Wire(evidence *Evidence) ([]byte, error) {
	return requestSlot.attach(r.canonical, evidence)
}

// Event is something that an agent answers, in normal form: a message, a task, a status
// update or an artifact update.
type Event struct {
	// Value is a decoded copy to read. Changing it does not change the event.
	Value a2a.Event

	canonical jsontext.Value
}

// ParseEvent reads the result of SendMessage, or of one event in a stream. The evidence is
// nil if there is none, and otherwise has a Chain.
//
// For the status update that [Event.ClosingWire] wrote with evidence, it returns the whole
// task that the evidence signs.
func ParseEvent(result []byte) (*Event, *Evidence, error) {
	event, err := normalEvent(result)
	if err != nil {
		return nil, nil, err
	}
	kind := event.kind()
	found, err := slot{kind, "metadata", ExtensionURI}.read(result)
	if found == nil && err == nil && snakeCase(kind) != kind {
		found, err = slot{snakeCase(kind), "metadata", ExtensionURI}.read(result)
	}
	switch {
	case err != nil:
		return nil, nil, err
	case found == nil:
		return event, nil, nil
	case found.Chain == nil:
		return nil, nil, errors.New("the evidence of a result must be a bundle")
	case found.Task != nil:
		if event, err = closedTask(event, found.Task); err != nil {
			return nil, nil, err
		}
	}
	return event, &found.Evidence, nil
}

// ParseTask is like [ParseEvent], for the result of GetTask or CancelTask. A task has the
// same Bytes however it was delivered.
func ParseTask(result []byte) (*Event, *Evidence, error) {
	// Text that is not one value could add members to the object around it.
	if _, err := parseObject(result); err != nil {
		return nil, nil, fmt.Errorf("task: %w", err)
	}
	return ParseEvent(object{"task": result}.encode())
}

// NewEvent returns the normal form of an event that was built in this process, such as a
// task that was put together from a stream.
func NewEvent(value a2a.Event) (*Event, error) {
	result, err := stdjson.Marshal(a2a.StreamResponse{Event: value})
	if err != nil {
		return nil, fmt.Errorf("encode the event: %w", err)
	}
	return normalEvent(result)
}

func normalEvent(result jsontext.Value) (*Event, error) {
	canonical, err := eventRule.canonical(result)
	if err != nil {
		return nil, err
	}
	event := &Event{canonical: canonical}
	if err := event.decode(); err != nil {
		return nil, fmt.Errorf("decode the event: %w", err)
	}
	return event, nil
}

// kind returns the name of the event's only member.
func (e *Event) kind() string {
	name, _, _ := bytes.Cut(e.canonical[len(`{"`):], []byte{'"'})
	return string(name)
}

// body returns the value of the event's only member.
func (e *Event) body() jsontext.Value {
	_, body, _ := bytes.Cut(e.canonical[:len(e.canonical)-1], []byte{':'})
	return body
}

// Bytes returns what an output signs, if the event is an answer. The caller must not
// change it.
func (e *Event) Bytes() []byte { return e.canonical }

// EndsTurn reports whether the agent has stopped working: the event is a message, or has a
// state other than submitted and working.
func (e *Event) EndsTurn() bool {
	var state a2a.TaskState
	switch value := e.Value.(type) {
	case *a2a.Message:
		return true
	case *a2a.Task:
		state = value.Status.State
	case *a2a.TaskStatusUpdateEvent:
		state = value.Status.State
	default:
		return false
	}
	return state != a2a.TaskStateSubmitted && state != a2a.TaskStateWorking
}

// IsAnswer reports whether the event is a turn's whole result: a message, or a task that
// ends the turn. A status update that ends the turn is neither an answer nor progress.
func (e *Event) IsAnswer() bool {
	return e.EndsTurn() && e.kind() != "statusUpdate"
}

// Wire returns the result to send for SendMessage or in a stream, with the evidence unless
// that is nil.
func (e *Event) Wire(evidence *Evidence) ([]byte, error) {
	return slot{e.kind(), "metadata", ExtensionURI}.attach(e.canonical, evidence)
}

// TaskWire is like [Event.Wire], for the result of GetTask or CancelTask. The event must
// be a task.
func (e *Event) TaskWire(evidence *Evidence) ([]byte, error) {
	if e.kind() != "task" {
		return nil, fmt.Errorf("a %s is not a task", e.kind())
	}
	return slot{"metadata", ExtensionURI}.attach(e.body(), evidence)
}
