package attest

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/receipt"
)

// HTTPCall is a tool call that is made as an HTTP request to a service behind a guard.
type HTTPCall struct {
	ToolCall
	Request receipt.HTTPRequest
	Body    []byte
	// Audience names the consumers that may accept the call, which is usually one guard. It
	// is required.
	Audience []string
}

// CallHTTP is like [Turn.Call], and also signs the call's request and body. It returns the
// message to send as the body of that request. The target and the body are signed as salted
// hashes, because the turn's chain may go to partners later.
func (t *Turn) CallHTTP(ctx context.Context, call HTTPCall) (recorded *Call, message []byte, err error) {
	if len(call.Audience) == 0 {
		return nil, nil, errors.New("an HTTP call needs an audience")
	}
	if err := call.Request.Validate(); err != nil {
		return nil, nil, fmt.Errorf("the HTTP request: %w", err)
	}
	event, salt, err := call.Event()
	if err != nil {
		return nil, nil, err
	}
	request, output := call.Request.Conceal(call.Body)
	attributes, err := request.AddTo(nil)
	if err != nil {
		return nil, nil, err
	}
	chain, err := t.step(ctx, Statement{Event: event, Output: output, Audience: call.Audience, Attributes: attributes})
	if err != nil {
		return nil, nil, err
	}
	message, err = json.Marshal(struct {
		Bundle *Chain `json:"bundle"`
		Output []byte `json:"output_base64"`
	}{chain, output})
	return &Call{Chain: chain, Salt: salt, turn: t}, message, err
}
