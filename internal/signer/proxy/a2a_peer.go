package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/signer/carriage"
)

// causePeerError labels an error that the peer itself answered with.
const causePeerError = "peer_error"

// A peer is an A2A server that the proxy calls: its own agent, or a partner's.
type peer struct {
	*upstream
	proxy *Proxy
	// name is what errors call the peer, as in "the agent".
	name string
	// isPartner is set if the peer's errors go to the agent, which must get no unsigned text.
	isPartner  bool
	latestCard atomic.Pointer[agentCard]
}

// A result is an event as a peer sent it. Nothing in it has been verified.
type result struct {
	event    *carriage.Event
	evidence *carriage.Evidence
}

// results are the response to one call: a single result, or a stream of them.
type results struct {
	peer     *peer
	method   string
	response *http.Response
	events   *eventReader // nil unless the response is a stream
}

// open makes a call with the given headers, which it may change. The caller must close what it
// returns. Like the other methods of peer and results, it fails with an *rpcError.
func (p *peer) open(ctx context.Context, header http.Header, method string, params []byte) (*results, error) {
	card, err := p.recentCard(ctx)
	if err != nil {
		return nil, err
	}
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json")
	if method == methodStream || method == methodSubscribe {
		header.Set("Accept", eventStreamType+", application/json")
	}
	header.Set(a2a.SvcParamVersion, string(a2a.Version))
	// With this header, net/http would send the message again after a connection has failed.
	header.Del("Idempotency-Key")
	header.Del("X-Idempotency-Key")
	body := slices.Concat([]byte(`{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":`), params, []byte("}"))
	response, err := p.send(ctx, http.MethodPost, card.endpoint, header, body) //nolint:bodyclose // results.close closes it.
	if err != nil {
		return nil, p.failed(err)
	}
	r := &results{peer: p, method: method, response: response}
	if response.StatusCode == http.StatusOK && isEventStream(response.Header) {
		r.events = newEventReader(response.Body, p.proxy.limits.BodyBytes)
	}
	return r, nil
}

// call is like open, for a method that has a single result.
func (p *peer) call(ctx context.Context, header http.Header, method string, params []byte) (result, error) {
	response, err := p.open(ctx, header, method, params)
	if err != nil {
		return result{}, err
	}
	defer response.close()
	got, err := response.next()
	if err != nil {
		return result{}, err
	}
	if _, ok := got.event.Value.(a2a.SendMessageResult); !ok {
		return result{}, p.invalid("it is neither a task nor a message")
	}
	return got, nil
}

func (r *results) close() { _ = r.response.Body.Close() }

// next returns the next result. Every response must end in an answer, after which the caller
// stops reading, so the end of a stream is an error.
func (r *results) next() (result, error) {
	data, err := r.read()
	if err != nil {
		return result{}, r.peer.failed(err)
	}
	var response rpcResponse
	err = json.Unmarshal(data, &response)
	switch status := r.response.StatusCode; {
	case status == http.StatusUnauthorized:
		failure := rpcErrorf(codeUnauthenticated, causePeerError, "%s refused the credentials", r.peer.name)
		failure.challenge = "Bearer"
		if !r.peer.isPartner {
			failure.challenge = cmp.Or(r.response.Header.Get("WWW-Authenticate"), failure.challenge)
		}
		return result{}, failure
	case err == nil && response.Error != nil:
		return result{}, r.peer.refused(response.Error)
	case status != http.StatusOK:
		return result{}, rpcErrorf(codeInternal, "peer_failed", "%s answered with HTTP status %d", r.peer.name, status)
	case err != nil || response.Result == nil:
		return result{}, r.peer.invalid("it is not a JSON-RPC response")
	}
	parse := carriage.ParseEvent
	if r.method == methodGet || r.method == methodCancel {
		parse = carriage.ParseTask
	}
	event, evidence, err := parse(response.Result)
	switch {
	case err != nil && r.peer.isPartner: // The error may quote the response.
		return result{}, r.peer.invalid("its content or its evidence is malformed, and the proxy's log has the cause").because(err)
	case err != nil:
		return result{}, r.peer.invalid(err.Error())
	}
	return result{event: event, evidence: evidence}, nil
}

func (r *results) read() ([]byte, error) {
	if r.events != nil {
		return r.events.next()
	}
	body, err := r.peer.proxy.readResponse(r.response)
	if err == nil && len(body) == 0 && r.response.StatusCode == http.StatusOK {
		return nil, io.EOF
	}
	return body, err
}

// failed describes a failure to reach the peer or to read its response.
func (p *peer) failed(err error) *rpcError {
	if known, ok := errkind.Of(err); ok && known.Kind == errkind.TooLarge {
		return p.invalid(known.Message)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return rpcErrorf(codeInternal, "peer_failed", "the response of %s was cut short before its answer", p.name)
	}
	return rpcErrorf(codeInternal, "peer_failed", "the connection to %s failed", p.name).because(err)
}

// refused describes an error that the peer answered with. Nobody signs an error, so a partner's
// text is only logged: anyone on the way could have written an instruction to the agent there.
// The agent gets the code, and words of the proxy's own.
func (p *peer) refused(sent *rpcError) *rpcError {
	if !p.isPartner {
		return rpcErrorf(sent.Code, causePeerError, "unsigned error from %s: %.600s", p.name, sent.Message)
	}
	meaning := cmp.Or(meaningOfCode[sent.Code], "it failed, or refused the call")
	words := strings.FieldsFunc(fmt.Sprintf("%.600s", sent.Message), func(r rune) bool { return r != '_' && !unicode.IsLetter(r) })
	for _, reason := range api.Reasons() {
		if sent.Code == codeForbidden && slices.Contains(words, string(reason)) {
			meaning = "its verifier rejected the task: " + string(reason) + adviceOn(reason)
		}
	}
	return rpcErrorf(sent.Code, causePeerError, "unsigned error from %s: %s; the proxy's log has its text", p.name, meaning).
		because(fmt.Errorf("%.600s", sent.Message))
}

var meaningOfCode = map[int]string{
	codeInvalidParams:     "it refused the params",
	codeTaskNotFound:      "it does not know the task",
	codeNotCancelable:     "the task cannot be canceled",
	codeUnsupported:       "it does not support the operation",
	codeExtensionRequired: "it takes a message only with a delegation, or needs another extension",
	codeForbidden:         "it refused the delegation",
}

func (p *peer) invalid(reason string) *rpcError {
	return rpcErrorf(codeInvalidResponse, "bad_response", "the response of %s is refused: %.500s", p.name, reason)
}

// untilEnd returns a context that is done when ctx is, or when the turn has ended.
func untilEnd(ctx context.Context, t *turn) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ended, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
