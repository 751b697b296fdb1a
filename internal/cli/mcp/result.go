package mcp

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/verifierd/verifierd/internal/textfile"
)

// maxResultBytes limits a result as it is sent. An official client ends the session if a
// message exceeds 10 MiB, and the difference leaves room for the JSON-RPC envelope.
const maxResultBytes = 8 << 20

var errResultTooLarge = fmt.Errorf("the answer is over %d MiB: ask for less", maxResultBytes>>20)

// Result is a tool's answer.
type Result struct {
	// Summary and Findings must hold no text that a producer or a caller chose.
	Summary  string
	Findings map[string]any
	// Untrusted holds the rest.
	Untrusted any
	Failed    bool
}

// failure returns the result of a call that gave no answer. It shortens the error, which
// may quote its input, so that this result is never too large.
func failure(err error) Result {
	return Result{
		Failed:    true,
		Summary:   "FAILED. The call gave no answer: treat nothing as verified or done.",
		Untrusted: map[string]string{"error": fmt.Sprintf("%.4096s", err)},
	}
}

// encode returns the result in MCP's form, or errResultTooLarge.
func (r Result) encode() (*sdk.CallToolResult, error) {
	text, err := json.Marshal(struct {
		Summary   string         `json:"summary"`
		Findings  map[string]any `json:"findings,omitempty"`
		Notice    string         `json:"notice"`
		Untrusted any            `json:"untrusted_data"`
	}{r.Summary, r.Findings, notice, r.Untrusted}, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, fmt.Errorf("encode the result: %w", err)
	}
	if 2*len(text) > maxResultBytes {
		return nil, errResultTooLarge // It is sent twice, and escaping can only make it larger.
	}
	// Invisible characters could carry instructions that a person watching would not see.
	safe := textfile.SafeJSON(text)
	answer := &sdk.CallToolResult{
		IsError:           r.Failed,
		StructuredContent: jsontext.Value(safe),
		Content:           []sdk.Content{&sdk.TextContent{Text: safe}},
	}
	// The SDK escapes both copies again, so only its own encoding gives the real size.
	sent, err := answer.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("encode the result: %w", err)
	}
	if len(sent) > maxResultBytes {
		return nil, errResultTooLarge
	}
	return answer, nil
}
