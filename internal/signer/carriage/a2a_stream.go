package carriage

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// ProgressBytes returns what one segment signs: the events since the segment before, in
// order. Attach the segment's evidence to the last of them. The receiver holds events that
// have no evidence until that one arrives.
//
// It returns an error if an event ends the turn. The bytes of progress therefore never
// claim that a task is done, and never equal those of an answer.
func ProgressBytes(events ...*Event) ([]byte, error) {
	if len(events) == 0 {
		return nil, errors.New("progress needs at least one event")
	}
	elements := make([][]byte, len(events))
	for i, event := range events {
		if event.EndsTurn() {
			return nil, fmt.Errorf("a %s that ends the turn cannot be signed as progress", event.kind())
		}
		elements[i] = event.canonical
	}
	return object{"progress": encodeArray(elements)}.encode(), nil
}

// ClosingWire returns the last event of a stream that has already sent its task. The event
// must be the answer, as a whole task. A2A allows only updates after the first event, so
// the result is a status update, and the task travels inside the evidence. With nil
// evidence it is a plain status update.
func (e *Event) ClosingWire(evidence *Evidence) ([]byte, error) {
	update, err := e.closingUpdate()
	if err != nil || evidence == nil {
		return update, err
	}
	return slot{"statusUpdate", "metadata", ExtensionURI}.write(update, &block{Evidence: *evidence, Task: e.body()})
}

// closingUpdate returns the status update that says no more than the task does, in normal
// form.
func (e *Event) closingUpdate() (jsontext.Value, error) {
	if e.kind() != "task" || !e.EndsTurn() {
		return nil, errors.New("only a task that ends the turn can close a stream")
	}
	task, err := parseObject(e.body())
	if err != nil {
		return nil, err
	}
	update := object{"taskId": task["id"], "contextId": task["contextId"], "status": task["status"], "metadata": task["metadata"]}
	return object{"statusUpdate": update.encode()}.encode(), nil
}

// closedTask returns the task from a closing update's evidence, if the update agrees with it.
func closedTask(update *Event, task jsontext.Value) (*Event, error) {
	if update.kind() != "statusUpdate" {
		return nil, errMisplacedTask
	}
	answer, err := normalEvent(object{"task": task}.encode())
	if err != nil {
		return nil, fmt.Errorf("the evidence is malformed: %w", err)
	}
	expected, err := answer.closingUpdate()
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(expected, update.canonical) {
		return nil, errors.New("the closing status update differs from the task in its evidence")
	}
	return answer, nil
}
