// Package guard is a reverse proxy that lets only accepted outputs reach an HTTP service. It
// holds a consumer's token and no key.
//
// [client.Client.Admit] decides on each message, as it does for [client.Client.Require]. This
// package adds what a service that knows nothing of receipts needs: the request that it gets
// is built from signed and configured values, and is not a copy of the sender's.
package guard

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/problem"
	"github.com/verifierd/verifierd/internal/server/requestbody"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/telemetry"
)

const (
	// DefaultUpstreamTimeout is the default of [Options.UpstreamTimeout].
	DefaultUpstreamTimeout = time.Minute
	// verifyTimeout limits all the attempts to get one verdict.
	verifyTimeout = 20 * time.Second
)

// Options configure a guard. Verifier, Upstream and Log are required.
type Options struct {
	Config
	Verifier *client.Client
	// Upstream is the service's URL. The guard's path "/" stands for exactly this URL, and
	// any other path is appended to it.
	Upstream string
	// UpstreamRoots, if set, are trusted for the upstream in place of the system's.
	UpstreamRoots *x509.CertPool
	// UpstreamTimeout limits one exchange with the upstream, to the end of its response.
	UpstreamTimeout time.Duration
	// Expect applies to every route.
	Expect api.Expect
	// Retain asks the verifier to keep accepted outputs.
	Retain bool
	// ContentType is the default of [Route.ContentType].
	ContentType string
	// Limits are those of admission control. The zero value gives the defaults.
	Limits admission.Limits
	Log    *slog.Logger
	// Tracer is nil if tracing is off.
	Tracer trace.Tracer
}

// Guard is the proxy's HTTP handler.
type Guard struct {
	verifier *client.Client
	routes   []*route
	upstream *upstream
	gate     *admission.Gate
	metrics  *metrics
	tracer   trace.Tracer
	log      *slog.Logger
}

// New returns a guard, or an error that names the option at fault. It contacts neither the
// verifier nor the upstream.
func New(options Options) (*Guard, error) {
	options.UpstreamTimeout = cmp.Or(options.UpstreamTimeout, DefaultUpstreamTimeout)
	routes, err := newRoutes(&options)
	if err != nil {
		return nil, err
	}
	upstream, err := newUpstream(&options)
	if err != nil {
		return nil, err
	}
	gate := admission.New(options.Limits)
	return &Guard{
		verifier: options.Verifier,
		routes:   routes,
		upstream: upstream,
		gate:     gate,
		metrics:  newMetrics(gate),
		tracer:   options.Tracer,
		log:      options.Log,
	}, nil
}

// An exchange is one request, and what is known so far about its outcome.
type exchange struct {
	http.ResponseWriter
	route   string // The route's path, or empty if there is none.
	outcome outcome
	status  int
}

func (e *exchange) WriteHeader(status int) {
	e.status = status
	e.ResponseWriter.WriteHeader(status)
}

// Unwrap lets an http.ResponseController reach the connection.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (g *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	e := &exchange{ResponseWriter: w, outcome: refused}
	r, endSpan := telemetry.TraceRequest(g.tracer, r)
	defer func() { // Deferring this records an aborted response too.
		g.metrics.observe(e, time.Since(began))
		endSpan(e.route, e.status)
	}()
	if err := g.serve(e, r); err != nil {
		client.Refuse(e, problem.Report(g.log, r, err))
	}
}

// serve answers a request, unless it returns an error.
func (g *Guard) serve(e *exchange, r *http.Request) error {
	route, refusal := findRoute(g.routes, r)
	if refusal != nil {
		return refusal
	}
	e.route = string(route.path)
	// A sender has no name until its message is verified, so shares go by address.
	sender, _, _ := net.SplitHostPort(r.RemoteAddr)
	ticket, err := g.gate.Enter(r.Context(), sender, admission.Submit)
	if err != nil {
		return err
	}
	defer ticket.Leave()
	if route.isUnverified {
		e.outcome = unverified
		return g.upstream.forwardUnverified(e, r)
	}
	message, err := g.readMessage(e.ResponseWriter, r, ticket)
	if err != nil {
		return err
	}
	leaf := message.Bundle.Chain.Leaf()
	signsRequest, refusal := route.screen(r, leaf)
	if refusal != nil {
		return refusal
	}

	// From here on the leaf may be spent, so the request goes on even if its sender leaves.
	ctx := context.WithoutCancel(r.Context())
	verified, refusal := g.admit(r.WithContext(ctx), route, message)
	if refusal != nil {
		e.outcome = outcomeOf(refusal)
		return refusal
	}
	if !signsRequest && route.contentType != "" {
		verified.Header.Set("Content-Type", route.contentType)
	}
	e.outcome = accepted
	return g.upstream.forwardAccepted(ctx, e, verified, leaf.Deployer)
}

func (g *Guard) readMessage(w http.ResponseWriter, r *http.Request, ticket *admission.Ticket) (*client.Message, error) {
	body, err := requestbody.Open(w, r, requestbody.Limits{What: "a message", Bytes: api.MaxBodyBytes, Timeout: g.gate.ReadTimeout})
	if err != nil {
		return nil, err
	}
	var message *client.Message
	err = body.Use(ticket, func(text []byte) error {
		if err := ticket.HoldWork(submission.Cost(text)); err != nil {
			return err
		}
		message, err = client.ParseMessage(text)
		if err != nil {
			return api.Problemf(http.StatusBadRequest, "%v", err)
		}
		return nil
	})
	return message, err
}

func (g *Guard) admit(r *http.Request, route *route, message *client.Message) (*http.Request, *api.Problem) {
	ctx, cancel := context.WithTimeout(r.Context(), verifyTimeout)
	defer cancel()
	if g.tracer != nil {
		_, span := g.tracer.Start(ctx, "verify")
		defer span.End()
	}
	return g.verifier.Admit(r.WithContext(ctx), route.policy, message)
}
