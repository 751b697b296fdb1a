package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"go.opentelemetry.io/otel/trace"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/receipt"
)

const maxIDBytes = 1024

// inbound serves the agent's callers.
type inbound struct {
	proxy     *Proxy
	config    *Inbound
	agent     *peer
	consumer  *consumer
	callers   map[receipt.Hash]string
	exchanges *exchangeTable
}

func (p *Proxy) addInbound() error {
	config := &p.config.Inbound
	in := &inbound{proxy: p, config: config, exchanges: newExchangeTable(p.turns, p.limits)}
	agent, err := p.openUpstream("inbound.agent", config.Agent)
	if err != nil {
		return err
	}
	in.agent = &peer{upstream: agent, proxy: p, name: "the agent"}
	verifier, err := p.openVerifier("inbound.verifier_token_file", config.VerifierTokenFile)
	if err != nil {
		return err
	}
	in.consumer, err = p.newConsumer(verifier, "inbound.expect", config.Expect)
	if err != nil {
		return err
	}
	in.callers, err = p.readCallers()
	if err != nil {
		return err
	}
	if config.PublicURL != "" {
		if _, err := parseURL("inbound.public_url", config.PublicURL); err != nil {
			return err
		}
	}
	handler := p.serveA2A(p.inboundGate, in)
	if config.EntryPoint && len(in.callers) == 0 {
		if _, err := sidecar.Loopback(config.Listen); err != nil {
			return errors.New("an entry point signs what anyone sends it, so it needs inbound.callers, or a loopback address in inbound.listen")
		}
		handler = refuseBrowsers(handler)
	}
	p.inboundRouter.Handle("/*", p.observe("inbound", spanOfCaller, handler))
	return nil
}

func (in *inbound) card(r *http.Request) ([]byte, error) {
	own, err := in.agent.recentCard(r.Context())
	if err != nil {
		return nil, err
	}
	card := own.movedTo(cmp.Or(in.config.PublicURL, addressOf(r)))
	card.Capabilities.Extensions = append(card.Capabilities.Extensions, carriage.Extension(!in.config.EntryPoint))
	if len(in.callers) > 0 {
		card.requireBearerToken()
	} else if in.agent.token != "" {
		card.requireNoCredentials()
	}
	return card.encode()
}

func (in *inbound) serve(ctx context.Context, call *a2aCall) error {
	sender, err := in.authenticate(call.header)
	if err != nil {
		return err
	}
	if call.message != nil {
		return in.serveMessage(ctx, call, sender)
	}
	e, err := in.exchanges.find(call.query.ID, sender)
	if err != nil {
		return err
	}
	if call.method == methodCancel && e.turn.ended.Err() != nil {
		// Canceling would be a second answer to one input. Repeating a cancellation is not.
		if signed, _ := e.outcome(); signed == nil || stateOf(signed.event) != a2a.TaskStateCanceled {
			return rpcErrorf(codeNotCancelable, "unsupported", "the task's turn has ended; if the task awaits input, send it a message instead")
		}
	}
	return in.newVisit(call, e).follow(ctx)
}

func (in *inbound) serveMessage(ctx context.Context, call *a2aCall, sender caller) error {
	// The exchange keeps these after the request's memory has been given back.
	if params := call.message.Params; max(len(params.Tenant), len(params.Message.ContextID)) > maxIDBytes {
		return rpcErrorf(codeInvalidParams, "bad_request", "tenant and contextId may each have at most %d bytes", maxIDBytes)
	}
	fresh := &exchange{
		caller: sender, digest: receipt.Sum(call.message.Bytes()), tenant: call.message.Params.Tenant,
		acknowledged: make(chan struct{}), forwarded: make(chan struct{}),
	}
	fresh.responseMemory.Store(call.ticket.Work()) // A response repeats the delegation's chain, and often the message.
	steps, err := in.signInput(ctx, call, fresh)
	if err != nil {
		return err
	}
	// Finding now that the agent has no usable card leaves the delegation unspent.
	if _, err := in.agent.recentCard(ctx); err != nil {
		return err
	}
	e, err := in.exchanges.begin(ctx, fresh, call.message.Params.Message, steps)
	if err != nil {
		return err
	}
	if e != fresh {
		return in.newVisit(call, e).retry(ctx)
	}
	defer close(e.forwarded)

	// The accept spends the delegation, so the work must go on even if the caller leaves. Its
	// retry then finds the answer.
	detached := context.WithoutCancel(ctx)
	request := in.consumer.request(e.turn.input, call.message.Bytes())
	request.Expect.Event = new(receipt.EventInput)
	if call.evidence == nil {
		// A resent message gets a new root, which is no replay. The verifier accepts only one
		// leaf under a key, so it refuses that root even if this process has forgotten the first.
		request.IdempotencyKey = new(receipt.Sum([]byte(in.proxy.config.System + "\n" + e.key)).String())
	}
	if err := in.consumer.verify(detached, request, "the task", codeForbidden); err != nil {
		in.exchanges.discard(e, err)
		return err
	}
	in.exchanges.keep(e)
	trace.SpanFromContext(ctx).AddLink(trace.Link{SpanContext: e.turn.agentsParent()})
	return in.newVisit(call, e).forward(detached)
}

// signInput seals the message's delegation, or signs a root at an entry point. It sets the
// exchange's key, and its caller's deployer.
func (in *inbound) signInput(ctx context.Context, call *a2aCall, e *exchange) (*attest.Turn, error) {
	signer, system := in.proxy.signer, in.proxy.config.System
	signed := receipt.Context{TenantID: in.consumer.tenant()}
	switch {
	case call.evidence == nil && !in.config.EntryPoint:
		return nil, rpcErrorf(codeExtensionRequired, "no_delegation",
			"this agent takes a message only with a delegation: call it through attest proxy, or follow the extension %s", carriage.ExtensionURI)
	case call.evidence == nil:
		e.key = fmt.Sprintf("root %q %s", e.caller.credential, receipt.Sum([]byte(call.message.Params.Message.ID)))
		signed.RequestID = rand.Text()
		signed.TraceID = publicTraceID(ctx).String()
		return signer.BeginTurn(ctx, attest.Statement{System: system, OutputHash: &e.digest, Context: signed})
	case e.caller.credential == "" && call.returnsImmediately():
		return nil, rpcErrorf(codeInvalidParams, "bad_request",
			"nobody could poll for this task's answer: send a random secret in the %s header, and repeat it in each poll", callerHeader)
	}
	delegation := call.evidence.Delegation
	steps, err := signer.BeginDelegatedTurn(ctx, delegation, attest.ReceivedTask{OutputHash: &e.digest, System: system, Context: signed})
	if errors.Is(err, attest.ErrBadDelegation) {
		return nil, rpcErrorf(codeForbidden, "bad_delegation", "%.600s", err)
	}
	if err != nil {
		return nil, err
	}
	e.caller.deployer = delegation.Parent().Leaf().Deployer
	// Only the same credential makes a resent delegation a retry. Any other is left for the
	// verifier to reject as a replay.
	e.key = fmt.Sprintf("delegated %q %s", cmp.Or(e.caller.credential, rand.Text()), steps.Chain().Leaf().ID)
	return steps, nil
}

// publicTraceID returns the id of the request's trace, or a new one if it is in none.
func publicTraceID(ctx context.Context) trace.TraceID {
	id := trace.SpanContextFromContext(ctx).TraceID()
	if !id.IsValid() {
		_, _ = rand.Read(id[:]) // crypto/rand never returns an error.
	}
	return id
}

// agentHeaders returns the headers with which a call is passed to the agent. Nobody signs a
// caller's headers, so the agent gets only its credentials and those that the operator lists.
func (in *inbound) agentHeaders(call *a2aCall, t *turn) http.Header {
	header := http.Header{}
	var extensions []string
	for _, extension := range in.agent.latestCard.Load().Capabilities.Extensions {
		isSigned := call.message != nil && slices.Contains(call.message.Params.Message.Extensions, extension.URI)
		if isSigned || extension.Required {
			extensions = append(extensions, extension.URI)
		}
	}
	if extensions != nil {
		header.Set(a2a.SvcParamExtensions, strings.Join(extensions, ","))
	}
	passed := in.config.PassHeaders
	if len(in.callers) == 0 {
		passed = append([]string{"Authorization"}, passed...)
	}
	for _, name := range passed {
		if values := call.header.Values(name); values != nil {
			header[http.CanonicalHeaderKey(name)] = values
		}
	}
	t.setHeaders(header)
	return header
}
