package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
)

// verdictTimeout limits each attempt to get a verdict.
const verdictTimeout = 10 * time.Second

// A consumer verifies under one token and one policy.
type consumer struct {
	proxy    *Proxy
	verifier *client.Client
	policy   client.Policy
}

// openVerifier returns a client of the verifier for the consumer whose token is in a file.
func (p *Proxy) openVerifier(setting string, tokenFile File) (*client.Client, error) {
	if _, err := parseURL("verifier.url", p.config.Verifier.URL); err != nil {
		return nil, err
	}
	if _, err := p.readToken(setting, tokenFile); err != nil { // Its error names the setting.
		return nil, err
	}
	trusted, err := p.trust("verifier.ca_file", p.config.Verifier.CAFile)
	if err != nil {
		return nil, err
	}
	return client.NewWithTokenFile(p.config.Verifier.URL, p.config.Path(tokenFile), client.WithTLS(trusted), client.WithTimeout(verdictTimeout))
}

// newConsumer returns an error, which names the setting, if expect has a member that only the
// proxy can know.
func (p *Proxy) newConsumer(verifier *client.Client, setting string, expect api.Expect) (*consumer, error) {
	if expect.Event != nil || expect.BindingScope != nil {
		return nil, fmt.Errorf("%s cannot have event or binding_scope, which the proxy sets for each message", setting)
	}
	return &consumer{proxy: p, verifier: verifier, policy: client.Policy{Expect: expect, Retain: p.config.Verifier.Retain}}, nil
}

// tenant returns the tenant that the consumer expects, or "".
func (c *consumer) tenant() string {
	if c.policy.Expect.TenantID == nil {
		return ""
	}
	return *c.policy.Expect.TenantID
}

// request returns the request that verifies content under a chain.
func (c *consumer) request(chain *attest.Chain, content []byte) api.Request {
	return c.policy.Request(&client.Message{Bundle: chain.Bundle(), Output: content, OutputSalt: chain.OutputSalt()})
}

// verify returns nil only for an accept. The error calls the content what, and has the given
// code if it is a rejection.
func (c *consumer) verify(ctx context.Context, request api.Request, what string, code int) error {
	return c.verifyIn(ctx, c.verifier.NewSequence(), request, what, code)
}

// verifyIn is like verify, for one of a sequence of chains that share their ancestors.
func (c *consumer) verifyIn(ctx context.Context, sequence *client.Sequence, request api.Request, what string, code int) error {
	route := routeOf(ctx)
	ctx, span := c.proxy.tracer.Start(ctx, "verify")
	defer span.End()
	_, err := sequence.Verify(ctx, request)
	reason := "accepted"
	if rejection, ok := errors.AsType[*client.Rejection](err); ok {
		reason = string(rejection.Reason)
	} else if err != nil {
		reason = "no_verdict"
	}
	span.SetAttributes(attribute.String("verifierd.reason", reason))
	c.proxy.metrics.verdicts.WithLabelValues(route, reason).Inc()
	return c.explain(err, what, code)
}

// explain returns the protocol's error for one from the verifier, or nil for nil. The detail of
// a rejection is only logged, because it may reveal the policy.
func (c *consumer) explain(err error, what string, code int) error {
	if err == nil {
		return nil
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusConflict {
		// Only an entry point's idempotency keys can meet another leaf.
		return rpcErrorf(codeInvalidParams, "bad_request", "a message with this messageId was accepted before, and is not forwarded again: "+
			"its answer was forgotten when it grew old or the proxy restarted")
	}
	deployer := c.proxy.signer.Deployer()
	rejection, ok := errors.AsType[*client.Rejection](err)
	if !ok {
		return rpcErrorf(codeInternal, "no_verdict", "%s's verifier gave no verdict on %s, so it was not passed on", deployer, what).because(err)
	}
	failure := rpcErrorf(code, "rejected", "%s's verifier rejected %s: %s", deployer, what, rejection.Reason).because(err)
	if rejection.Verdict != nil {
		failure.Message += fmt.Sprintf(" (verdict %s)", rejection.Verdict.ID)
	}
	failure.Message += adviceOn(rejection.Reason)
	return failure
}

// adviceOn returns a clause to add to an error that names the reason, or "".
func adviceOn(reason api.Reason) string {
	if reason != api.KeyUnknown {
		return ""
	}
	return "; a verifier must pin every deployer in the chains that it sees, including its own and those further up or down the chain"
}
