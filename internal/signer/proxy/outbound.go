package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/signer/carriage"
)

// A partnerRoute serves the agent's calls to one partner.
type partnerRoute struct {
	proxy    *Proxy
	name     string
	config   A2ARoute
	partner  *peer
	consumer *consumer
	// secret is what the partner binds this route's tasks to. No other partner learns it.
	secret string
}

func (p *Proxy) addPartnerRoutes() error {
	routes := p.config.Outbound.A2A
	if len(routes) == 0 {
		return nil
	}
	verifier, err := p.openVerifier("outbound.verifier_token_file", p.config.Outbound.VerifierTokenFile)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		if err := p.addPartnerRoute(name, routes[name], verifier); err != nil {
			return err
		}
	}
	return nil
}

func (p *Proxy) addPartnerRoute(name string, config A2ARoute, verifier *client.Client) error {
	setting := "outbound.a2a." + name
	if err := errors.Join(checkName(setting+".deployer", config.Deployer), checkName(setting+".system", config.System)); err != nil {
		return err
	}
	partner, err := p.openUpstream(setting, config.Upstream)
	if err != nil {
		return err
	}
	route := &partnerRoute{proxy: p, name: name, config: config, secret: rand.Text()}
	route.partner = &peer{upstream: partner, proxy: p, name: "the partner " + name, isPartner: true}
	route.consumer, err = p.newConsumer(verifier, setting+".expect", config.Expect)
	if err != nil {
		return err
	}
	return p.addOutbound("a2a", name, p.serveA2A(p.outboundGate, route))
}

// partnersCard returns the partner's card, or an error if the partner would ignore a delegation
// and act on the task all the same.
func (route *partnerRoute) partnersCard(ctx context.Context) (*agentCard, error) {
	card, err := route.partner.recentCard(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(card.Capabilities.Extensions, isOurExtension) {
		return nil, route.partner.invalid("its agent card does not declare the extension " + carriage.ExtensionURI + ", so it would not sign: call the partner's proxy, and not its agent")
	}
	return card, nil
}

func (route *partnerRoute) card(r *http.Request) ([]byte, error) {
	partners, err := route.partnersCard(r.Context())
	if err != nil {
		return nil, err
	}
	card := partners.movedTo(addressOf(r) + "/a2a/" + route.name)
	if route.partner.token != "" {
		card.requireNoCredentials()
	}
	return card.encode()
}

func (route *partnerRoute) serve(ctx context.Context, call *a2aCall) error {
	t, err := route.proxy.turns.find(call.header)
	if err != nil {
		return err
	}
	ctx, cancel := untilEnd(ctx, t)
	defer cancel()
	err = route.serveInTurn(ctx, call, t)
	if err != nil && t.ended.Err() != nil {
		return errTurnEnded
	}
	return err
}

func (route *partnerRoute) serveInTurn(ctx context.Context, call *a2aCall, t *turn) error {
	task, params, err := route.prepare(ctx, call, t)
	if err != nil {
		return err
	}
	receiver := &receiver{route: route, call: call, task: task}
	if accepted := task.answer.Load(); accepted != nil && (call.method != methodCancel || stateOf(accepted) == a2a.TaskStateCanceled) {
		return receiver.sendAnswer(accepted)
	}
	header := outwardHeaders(ctx, t, call.header)
	header.Set(callerHeader, route.secret)
	header.Set(a2a.SvcParamExtensions, strings.Join(append(header.Values(a2a.SvcParamExtensions), carriage.ExtensionURI), ","))
	return receiver.receive(ctx, header, params)
}

// prepare returns the delegated task that a call is about, and the params to send.
func (route *partnerRoute) prepare(ctx context.Context, call *a2aCall, t *turn) (*delegatedTask, []byte, error) {
	if call.query != nil {
		task := t.delegations.findTask(route, call.query.ID)
		if task == nil {
			return nil, nil, rpcErrorf(codeTaskNotFound, "task_not_found", "this turn has sent no message to that task, so its answer could not be joined")
		}
		return task, call.query.encode(), nil
	}
	message, err := withoutTurnID(call.message, t)
	if err != nil {
		return nil, nil, err
	}
	task, err := route.delegate(ctx, t, message)
	if err != nil {
		return nil, nil, err
	}
	params, err := message.Wire(&carriage.Evidence{Delegation: task.delegation})
	return task, params, err
}
