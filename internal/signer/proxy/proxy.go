// Package proxy implements attest proxy, which signs and verifies for an agent whose code
// knows nothing of receipts. docs/proxy.md describes what it does.
//
// Callers reach the agent through the inbound listener, where each message opens a turn.
// The agent makes its own calls through the outbound listener, which records them in that
// turn. All state is in memory.
package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"time"

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/httpserve"
	"github.com/verifierd/verifierd/internal/server/requestbody"
)

// memoryWait limits each of a request's waits for memory.
const memoryWait = 10 * time.Second

// Options are what a proxy needs besides its configuration.
type Options struct {
	Signer *attest.Signer
	Log    *slog.Logger
	// Tracer is nil if tracing is off.
	Tracer trace.Tracer
}

// Proxy stands beside one agent.
type Proxy struct {
	config  *Config
	limits  Limits
	signer  *attest.Signer
	log     *slog.Logger
	tracer  trace.Tracer
	metrics *metrics
	turns   *turnTable

	inboundRouter, outboundRouter chi.Router
	// The agent's calls have a gate of their own, so that callers cannot starve open turns.
	inboundGate, outboundGate *admission.Gate
}

// New returns a proxy. It reads the files that the configuration names, but contacts nobody.
func New(config *Config, options Options) (*Proxy, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	limits := config.Limits.withDefaults()
	p := &Proxy{
		config: config, limits: limits, signer: options.Signer, log: options.Log,
		tracer:        cmp.Or[trace.Tracer](options.Tracer, noop.Tracer{}),
		turns:         &turnTable{limit: limits.OpenTurns, idleTime: time.Duration(limits.IdleTime), open: map[trace.TraceID]*turn{}},
		inboundRouter: chi.NewRouter(), outboundRouter: chi.NewRouter(),
		inboundGate: newGate(limits), outboundGate: newGate(limits),
	}
	p.metrics = newMetrics(p)
	for _, add := range []func() error{p.addInbound, p.addPartnerRoutes, p.addMCPRoutes, p.addHTTPRoutes} {
		if err := add(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// newGate returns a gate at which one caller, who gets at most half of each limit, can have
// two requests for each open turn.
func newGate(limits Limits) *admission.Gate {
	return admission.New(admission.Limits{
		Requests: 4 * int64(limits.OpenTurns), BodyBytes: max(64<<20, 4*limits.BodyBytes), WorkBytes: max(256<<20, 128*limits.BodyBytes),
		Wait: memoryWait, ReadTimeout: httpserve.ProgressTimeout,
	})
}

var routeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// addOutbound serves an outbound route at /KIND/NAME and below. For the handler,
// chi.URLParam(r, "*") is the rest of the path, and the request's context holds a span.
func (p *Proxy) addOutbound(kind, name string, handler http.Handler) error {
	if !routeName.MatchString(name) {
		return fmt.Errorf("outbound.%s: the name %.70q must be up to 64 letters, digits, dots, hyphens and underscores", kind, name)
	}
	if p.config.Outbound.Listen == "" {
		return fmt.Errorf("outbound.listen is missing, and outbound.%s needs it", kind)
	}
	route := "/" + kind + "/" + name
	observed := p.observe(route, p.spanOfTurn, handler)
	p.outboundRouter.Handle(route, observed)
	p.outboundRouter.Handle(route+"/*", observed)
	return nil
}

// workingMemory estimates what a JSON body takes once it is decoded and signed. A comma separates
// any two of its values.
func workingMemory(body []byte) int64 {
	const copies, bytesOfValue = 6, 64
	return int64(copies*len(body) + bytesOfValue*bytes.Count(body, []byte{','}))
}

// readRequest admits a request at a gate, and returns its body. Unless there is an error, the
// caller must leave the ticket when it has answered. Callers share the gate fairly by account. An
// error is an *errkind.Error or an *api.Problem, and is meant for the sender.
func (p *Proxy) readRequest(w http.ResponseWriter, r *http.Request, gate *admission.Gate, account string) (body []byte, ticket *admission.Ticket, err error) {
	ticket, err = gate.Enter(r.Context(), account, admission.Submit)
	if err != nil {
		return nil, nil, err
	}
	source, err := requestbody.Open(w, r, requestbody.Limits{What: "a request", Bytes: p.limits.BodyBytes, Timeout: gate.ReadTimeout})
	if err == nil {
		err = source.Use(ticket, func(text []byte) error {
			body = append(body, text...)
			return ticket.HoldWork(workingMemory(text))
		})
	}
	if err != nil {
		ticket.Leave()
		return nil, nil, err
	}
	return body, ticket, nil
}
