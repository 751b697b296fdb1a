package proxy

import (
	"fmt"
	"maps"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

// An mcpAnswer is what the agent gets for a request. It has a result, a JSON-RPC error, or
// neither if the server answered only with an HTTP status.
type mcpAnswer struct {
	status          int
	header          http.Header
	result, failure jsontext.Value
}

func mcpFailure(failure *rpcError) *mcpAnswer {
	encoded, _ := json.Marshal(failure, jsontext.AllowInvalidUTF8(true)) // A number and a string always encode.
	return &mcpAnswer{status: http.StatusOK, failure: encoded}
}

func (a *mcpAnswer) writeTo(reply *rpcReply) {
	maps.Copy(reply.w.Header(), a.header)
	switch {
	case a.result != nil:
		reply.write(a.status, "result", a.result)
	case a.failure != nil:
		reply.write(a.status, "error", a.failure)
	default:
		reply.w.WriteHeader(a.status)
	}
}

// normalize puts the answer in the form in which it is signed, so that the agent gets exactly
// the signed bytes. It returns them, with the status for the tool_result.
func (a *mcpAnswer) normalize() (status int64, signed []byte, err error) {
	if a.failure != nil {
		a.failure, err = receipt.CanonicalJSON(a.failure)
		if err != nil {
			return 0, nil, unsignable(err)
		}
		return http.StatusInternalServerError, a.failure, nil
	}
	if a.result == nil {
		return int64(a.status), nil, nil
	}
	// A client would serve a cached result to a later turn, and that turn would not record it.
	if member(a.result, "ttlMs") != nil {
		a.result = withMember(a.result, "ttlMs", jsontext.Value("0"))
	}
	result, _, err := carriage.ParseResult(a.result)
	if err != nil {
		return 0, nil, unsignable(err)
	}
	a.result = result.Bytes()
	if result.IsError {
		return http.StatusInternalServerError, a.result, nil
	}
	return http.StatusOK, a.result, nil
}

func unsignable(err error) error {
	return rpcErrorf(codeInternal, "bad_result", "the server's result is malformed or has no RFC 8785 form, so it is withheld: the proxy's log has the cause").
		because(fmt.Errorf("result: %w", err))
}

// encodeMCPMessage returns a call, or a notification if the request has no id.
func encodeMCPMessage(request *rpcRequest) []byte {
	encoded, _ := json.Marshal(struct { // Each value has been parsed already.
		Version string         `json:"jsonrpc"`
		ID      jsontext.Value `json:"id,omitzero"`
		Method  string         `json:"method"`
		Params  jsontext.Value `json:"params"`
	}{"2.0", request.ID, request.Method, request.Params})
	return encoded
}

// member returns the value at a path of names, or nil if it is missing or null.
func member(value jsontext.Value, path ...string) jsontext.Value {
	for _, name := range path {
		var members map[string]jsontext.Value
		if json.Unmarshal(value, &members) != nil {
			return nil
		}
		value = members[name]
	}
	if value.Kind() == 'n' {
		return nil
	}
	return value
}

// stringMember returns the string at a path of names, or "" if there is none.
func stringMember(value jsontext.Value, path ...string) string {
	var text string
	_ = json.Unmarshal(member(value, path...), &text)
	return text
}

// withMember returns a valid JSON object with one member set.
func withMember(object jsontext.Value, name string, value jsontext.Value) jsontext.Value {
	members := map[string]jsontext.Value{}
	_ = json.Unmarshal(object, &members)
	members[name] = value
	encoded, _ := json.Marshal(members)
	return encoded
}
