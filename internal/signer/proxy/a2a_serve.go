package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/signer/carriage"
)

// The methods of A2A that the proxy covers.
const (
	methodSend      = "SendMessage"
	methodStream    = "SendStreamingMessage"
	methodGet       = "GetTask"
	methodCancel    = "CancelTask"
	methodSubscribe = "SubscribeToTask"
)

// An a2aCall is one JSON-RPC call, in either direction. It has a message or a query.
type a2aCall struct {
	method string
	header http.Header
	reply  *rpcReply
	ticket *admission.Ticket

	message  *carriage.Request
	evidence *carriage.Evidence
	query    *taskQuery
}

// A taskQuery is the params of a call about a task. Nobody signs it, so it leaves out the
// metadata of CancelTask, on which an agent could act.
type taskQuery struct {
	ID            a2a.TaskID `json:"id"`
	Tenant        string     `json:"tenant,omitzero"`
	HistoryLength *int       `json:"historyLength,omitzero"`
}

func (q *taskQuery) encode() []byte {
	params, _ := json.Marshal(q) // Its strings were read from valid JSON.
	return params
}

// An a2aSide is the inbound listener or an outbound route.
type a2aSide interface {
	// card returns the agent card to serve.
	card(r *http.Request) ([]byte, error)
	// serve answers a call. It may return an error after it has sent events.
	serve(ctx context.Context, call *a2aCall) error
}

// serveA2A returns the handler of an agent's card and of its JSON-RPC endpoint.
func (p *Proxy) serveA2A(gate *admission.Gate, side a2aSide) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := chi.URLParam(r, "*")
		isCard := r.Method == http.MethodGet && (path == "" || path == cardPath)
		if !isCard && (r.Method != http.MethodPost || path != "") {
			http.Error(w, "only the agent card and A2A's JSON-RPC binding are served here", http.StatusNotFound)
			return
		}
		reply := &rpcReply{w: w}
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		body, ticket, err := p.readRequest(w, r, gate, host)
		if err == nil {
			defer ticket.Leave()
			if isCard {
				err = serveCard(w, r, side)
			} else {
				err = serveCall(r, ticket, body, reply, side)
			}
		}
		if err == nil {
			return
		}
		failure := asRPCError(err)
		p.noteFailure(r.Context(), failure.cause, failure)
		if isCard {
			http.Error(w, failure.Message, http.StatusBadGateway)
		} else {
			reply.fail(failure)
		}
	})
}

func serveCard(w http.ResponseWriter, r *http.Request, side a2aSide) error {
	card, err := side.card(r)
	if err == nil {
		sendJSON(w, http.StatusOK, card)
	}
	return err
}

func serveCall(r *http.Request, ticket *admission.Ticket, body []byte, reply *rpcReply, side a2aSide) error {
	request, err := parseRPCRequest(body)
	if err != nil {
		return err
	}
	reply.id = request.ID
	reply.isStream = request.Method == methodStream || request.Method == methodSubscribe
	// A call without the header is served too, since the names of its methods tell 1.0 from 0.3.
	if version := r.Header.Get(a2a.SvcParamVersion); version != "" && !isVersionOne(version) {
		return rpcErrorf(codeWrongVersion, "unsupported", "only A2A 1.0 is served here, and not %.20q", version)
	}
	call := &a2aCall{method: request.Method, header: r.Header, reply: reply, ticket: ticket}
	if err := call.parseParams(request.Params); err != nil {
		return err
	}
	return side.serve(r.Context(), call)
}

func isVersionOne(version string) bool {
	return version == string(a2a.Version) || strings.HasPrefix(version, string(a2a.Version)+".")
}

func (c *a2aCall) parseParams(params []byte) error {
	var err error
	switch c.method {
	case methodSend, methodStream:
		c.message, c.evidence, err = carriage.ParseRequest(params)
	case methodGet, methodCancel, methodSubscribe:
		c.query = new(taskQuery)
		err = json.Unmarshal(params, c.query)
		if c.method != methodGet {
			c.query.HistoryLength = nil
		}
	case "CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig", "ListTaskPushNotificationConfigs", "DeleteTaskPushNotificationConfig":
		return rpcErrorf(codeNoPush, "unsupported", "a push notification would not be signed, so stream or poll instead")
	case "ListTasks", "GetExtendedAgentCard":
		return rpcErrorf(codeUnsupported, "unsupported", "%s is refused, because no receipt would cover its result", c.method)
	default:
		return rpcErrorf(codeMethodNotFound, "unsupported", "%.64q is not a method of A2A 1.0", c.method)
	}
	switch {
	case errors.Is(err, a2a.ErrPushNotificationNotSupported):
		return rpcErrorf(codeNoPush, "unsupported", "%s", err)
	case err != nil:
		return rpcErrorf(codeInvalidParams, "bad_request", "params: %.500s", err)
	}
	return nil
}

// returnsImmediately reports whether the caller sends a message and then polls for its answer.
func (c *a2aCall) returnsImmediately() bool {
	return c.method == methodSend && c.message.Params.Config != nil && c.message.Params.Config.ReturnImmediately
}

// sendEvent sends an event in the form that the call's method returns. The evidence may be nil.
func (c *a2aCall) sendEvent(event *carriage.Event, evidence *carriage.Evidence) error {
	_, isTask := event.Value.(*a2a.Task)
	wire := event.Wire
	switch {
	case c.method == methodGet || c.method == methodCancel:
		wire = event.TaskWire
	case c.reply.hasBegun && isTask && event.IsAnswer():
		wire = event.ClosingWire
	}
	result, err := wire(evidence)
	if err != nil {
		return rpcErrorf(codeInvalidResponse, "bad_response", "the result does not fit %s: %s", c.method, err)
	}
	c.reply.send(result)
	return nil
}
