package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/errkind"
)

// The error codes of JSON-RPC and of A2A. A2A leaves the last two to each implementation,
// and these are the Go SDK's.
const (
	codeParseError        = -32700
	codeInvalidRequest    = -32600
	codeMethodNotFound    = -32601
	codeInvalidParams     = -32602
	codeInternal          = -32603
	codeTaskNotFound      = -32001
	codeNotCancelable     = -32002
	codeNoPush            = -32003
	codeUnsupported       = -32004
	codeInvalidResponse   = -32006
	codeExtensionRequired = -32008
	codeWrongVersion      = -32009
	codeUnauthenticated   = -31401
	codeForbidden         = -31403
)

type rpcRequest struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params"`
}

type rpcResponse struct {
	Result jsontext.Value `json:"result"`
	Error  *rpcError      `json:"error"`
}

// An rpcError is a JSON-RPC error, whose message is meant for the sender.
type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`

	// cause is the label under which the error is counted.
	cause string
	// private is logged, and is not sent.
	private error
	// challenge, if set, makes the response a 401 with this WWW-Authenticate header.
	challenge string
}

func rpcErrorf(code int, cause, format string, args ...any) *rpcError {
	return &rpcError{Code: code, cause: cause, Message: fmt.Sprintf(format, args...)}
}

func (e *rpcError) Error() string {
	if e.private != nil {
		return e.Message + ": " + e.private.Error()
	}
	return e.Message
}

// because adds a cause that only the log shows.
func (e *rpcError) because(private error) *rpcError {
	e.private = private
	return e
}

// asRPCError returns what to tell the sender about an error.
func asRPCError(err error) *rpcError {
	if known, ok := errors.AsType[*rpcError](err); ok {
		return known
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return rpcErrorf(codeInvalidRequest, "bad_request", "%s", problem.Detail)
	}
	known, hasKind := errkind.Of(err)
	switch {
	case errors.Is(err, errNoTurn), errors.Is(err, errTurnEnded):
		return rpcErrorf(codeInvalidRequest, "no_turn", "%s", err)
	case errors.Is(err, attest.ErrKeyFailed):
		return rpcErrorf(codeInternal, "key_failed", "the proxy could not sign").because(err)
	case errors.Is(err, attest.ErrTermsViolated):
		return rpcErrorf(codeForbidden, "terms", "%.500s", err)
	case errors.Is(err, context.Canceled):
		return rpcErrorf(codeInternal, "canceled", "the request was canceled")
	case !hasKind:
		// Signing does no I/O but with the key, so it refused because of what the turn holds.
		return rpcErrorf(codeInternal, "cannot_sign", "cannot sign: %.500s", err)
	case known.Kind == errkind.Unavailable:
		return rpcErrorf(codeInternal, "limit", "%s", err)
	}
	return rpcErrorf(codeInvalidRequest, "bad_request", "%s", err)
}

// parseRPCRequest reads one call. It refuses a batch and a notification.
func parseRPCRequest(body []byte) (*rpcRequest, error) {
	request := new(rpcRequest)
	err := json.Unmarshal(body, request)
	if _, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, rpcErrorf(codeParseError, "bad_request", "the body is not valid JSON").because(err)
	}
	if kind := request.ID.Kind(); err != nil || request.Version != "2.0" || kind != '"' && kind != '0' {
		return nil, rpcErrorf(codeInvalidRequest, "bad_request", `the body must be one JSON-RPC 2.0 call, with "jsonrpc", "id" and "method"`)
	}
	return request, nil
}

// An rpcReply writes the response to one call, as JSON or as a stream of events. A write fails
// only if the sender has gone, which ends the request's context, so no method reports it.
type rpcReply struct {
	w  http.ResponseWriter
	id jsontext.Value
	// isStream is set if the method's results are events. hasBegun is set once one was sent.
	isStream, hasBegun bool
}

// send writes a result, which is JSON with no line break.
func (r *rpcReply) send(result []byte) {
	if r.isStream && !r.hasBegun {
		startEventStream(r.w)
		r.hasBegun = true
	}
	r.write(http.StatusOK, "result", result)
}

// keepAlive keeps a quiet stream from being closed as idle on its way.
func (r *rpcReply) keepAlive() {
	if r.hasBegun {
		_, _ = io.WriteString(r.w, ":\n\n")
		_ = http.NewResponseController(r.w).Flush()
	}
}

// fail ends the response with an error.
func (r *rpcReply) fail(failure *rpcError) {
	status := http.StatusOK // Clients read a JSON-RPC error only from a successful response.
	if failure.challenge != "" {
		status = http.StatusUnauthorized
		r.w.Header().Set("WWW-Authenticate", failure.challenge)
	}
	encoded, _ := json.Marshal(failure, jsontext.AllowInvalidUTF8(true)) // A number and a string always encode.
	r.write(status, "error", encoded)
}

func (r *rpcReply) write(status int, member string, value []byte) {
	id := r.id
	if id == nil {
		id = jsontext.Value("null")
	}
	response := slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"`+member+`":`), value, []byte("}"))
	if r.hasBegun {
		_ = writeEvent(r.w, response)
		return
	}
	sendJSON(r.w, status, response)
}

func sendJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
