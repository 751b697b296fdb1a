package proxy

import (
	"context"
	"crypto/rand"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

// A delegatedTask is one message to a partner. The turn records it as a tool call, whose result
// joins the partner's answer.
type delegatedTask struct {
	digest     receipt.Hash
	call       *call
	delegation *attest.Delegation
	// idempotencyKey lets a retry get the accept of an answer whose verdict was lost.
	idempotencyKey string

	// joining is held while an answer is verified and joined, so that only one is.
	joining sync.Mutex
	// answer is set once it has been accepted and joined.
	answer atomic.Pointer[carriage.Event]
}

// delegations are the messages that one turn has sent to partners. The zero value has none.
type delegations struct {
	mu        sync.Mutex
	byMessage map[routeID]*delegatedTask
	// byTask has the latest message of each of the partners' tasks.
	byTask map[routeID]*delegatedTask
}

// A routeID is the id of a message or a task, which is unique only within its route.
type routeID struct {
	route *partnerRoute
	id    string
}

func (d *delegations) findTask(route *partnerRoute, id a2a.TaskID) *delegatedTask {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byTask[routeID{route, string(id)}]
}

// noteTask lets the agent poll for a task, unless a later message has continued it.
func (d *delegations) noteTask(route *partnerRoute, id a2a.TaskID, task *delegatedTask) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := routeID{route, string(id)}
	if latest := d.byTask[key]; id != "" && d.byTask != nil && (latest == nil || latest.call.Chain.Len() < task.call.Chain.Len()) {
		d.byTask[key] = task
	}
}

// forgetDelegations frees the partners' answers that an ended turn holds.
func (t *turn) forgetDelegations() {
	t.delegations.mu.Lock()
	defer t.delegations.mu.Unlock()
	t.delegations.byMessage = nil
	t.delegations.byTask = nil
}

// delegate returns the task for a message. A retry gets the same one, so that the partner can
// act on it at most once.
func (route *partnerRoute) delegate(ctx context.Context, t *turn, message *carriage.Request) (*delegatedTask, error) {
	card, err := route.partnersCard(ctx)
	if err != nil {
		return nil, err
	}
	key, digest := routeID{route, message.Params.Message.ID}, receipt.Sum(message.Bytes())
	sent := &t.delegations
	sent.mu.Lock()
	defer sent.mu.Unlock()
	if first := sent.byMessage[key]; first != nil {
		if first.digest != digest {
			return nil, reusedMessageID()
		}
		return first, nil
	}

	task := &delegatedTask{digest: digest, idempotencyKey: rand.Text()}
	task.call, err = t.call(ctx, route.toolCall(card, digest))
	if err != nil {
		return nil, err
	}
	task.delegation, err = route.proxy.signer.Delegate(ctx, attest.Task{
		Parent: task.call.Chain, Deployer: route.config.Deployer, System: route.config.System, OutputHash: &digest,
		Lifetime: time.Duration(route.config.Lifetime), Terms: route.config.Terms, Context: receipt.Context{TenantID: route.consumer.tenant()},
	})
	if err != nil {
		return nil, errors.Join(err, task.call.finish(ctx, http.StatusInternalServerError, attest.Statement{}))
	}
	if sent.byMessage == nil {
		sent.byMessage = map[routeID]*delegatedTask{}
		sent.byTask = map[routeID]*delegatedTask{}
	}
	sent.byMessage[key] = task
	return task, nil
}

func (route *partnerRoute) toolCall(card *agentCard, digest receipt.Hash) attest.ToolCall {
	version := card.Version
	if receipt.CheckName(version) != nil {
		version = "unknown"
	}
	return attest.ToolCall{
		Tool:      receipt.Tool{Name: "a2a:" + route.name, Version: version, Endpoint: route.partner.url.String()},
		Policy:    receipt.Policy{ID: "attest-proxy", Version: "1", Decision: receipt.Allow, Rule: "outbound.a2a." + route.name},
		Arguments: map[string]receipt.Hash{"task_sha256": digest},
	}
}

// withoutTurnID returns a message that does not give away the turn's secret id. It removes the
// metadata into which a tracing library has copied the id, and refuses any other use of it.
func withoutTurnID(message *carriage.Request, t *turn) (*carriage.Request, error) {
	if !t.isNamedIn(string(message.Bytes())) {
		return message, nil
	}
	namesTurn := func(_ string, value any) bool { return t.isNamedIn(fmt.Sprint(value)) }
	maps.DeleteFunc(message.Params.Metadata, namesTurn)
	maps.DeleteFunc(message.Params.Message.Metadata, namesTurn)
	params, err := stdjson.Marshal(message.Params)
	if err != nil {
		return nil, fmt.Errorf("encode the message: %w", err)
	}
	if t.isNamedIn(string(params)) {
		return nil, rpcErrorf(codeInvalidParams, "bad_request", "the message holds the turn's trace id, which must not leave this host")
	}
	cleaned, _, err := carriage.ParseRequest(params)
	return cleaned, err
}
