package proxy

import (
	"context"
	"errors"
	"reflect"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

// A visit is one request of a caller about an exchange: its message, a retry, or a poll. Several
// may run at once, and the first to see the agent's answer has it signed for all.
type visit struct {
	*inbound
	call     *a2aCall
	exchange *exchange
	// segment is the latest progress that this visit signed, or nil.
	segment *attest.Chain
}

func (in *inbound) newVisit(call *a2aCall, e *exchange) *visit {
	return &visit{inbound: in, call: call, exchange: e}
}

// forward passes the exchange's message to the agent. It runs once for each exchange.
func (v *visit) forward(ctx context.Context) error {
	e := v.exchange
	err := v.ask(ctx, v.call.method, v.call.message.Bytes())
	// If the agent named a task, a poll can still find the answer.
	if err != nil && !isClosed(e.acknowledged) {
		if asRPCError(err).cause == causePeerError {
			v.exchanges.giveTaskBack(e)
		}
		e.turn.end(err)
	}
	return v.conclude(ctx, err)
}

// retry serves a message that was forwarded before, and does not forward it again.
func (v *visit) retry(ctx context.Context) error {
	e := v.exchange
	ready := e.acknowledged
	if v.call.method == methodSend && !v.call.returnsImmediately() {
		ready = e.forwarded
	}
	select {
	case <-ready:
	case <-e.turn.ended.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	return v.follow(ctx)
}

// follow tells the caller what has become of the exchange.
func (v *visit) follow(ctx context.Context) error {
	e := v.exchange
	// A poll is small, but each of many at once would hold its own copies of a large task.
	if err := v.call.ticket.HoldWork(e.responseMemory.Load()); err != nil {
		return err
	}
	if e.turn.ended.Err() != nil {
		return v.conclude(ctx, nil)
	}
	e.turn.touch()
	var err error
	switch {
	case v.call.method == methodCancel:
		err = v.ask(ctx, methodCancel, v.exchanges.query(e, nil))
	case v.call.reply.isStream:
		err = v.ask(ctx, methodSubscribe, v.exchanges.query(e, nil))
		// An agent refuses to stream a task that has ended, so look for its answer.
		if err != nil && !v.call.reply.hasBegun && e.turn.ended.Err() == nil {
			err = errors.Join(err, v.fetchAnswer(ctx, e.canBeAnswered()))
		}
	default:
		err = v.ask(ctx, methodGet, v.exchanges.query(e, v.historyLength()))
	}
	return v.conclude(ctx, err)
}

func (v *visit) historyLength() *int {
	switch {
	case v.call.query != nil:
		return v.call.query.HistoryLength
	case v.call.message.Params.Config != nil:
		return v.call.message.Params.Config.HistoryLength
	}
	return nil
}

// conclude sends the answer if the turn has one, and otherwise returns why it ended. If the turn
// is still open, it returns err.
func (v *visit) conclude(ctx context.Context, err error) error {
	e := v.exchange
	if e.turn.ended.Err() == nil {
		if err != nil && e.turn.isNamedIn(asRPCError(err).Message) {
			return v.agent.invalid("its error holds the turn's trace id, which must not leave this host")
		}
		return err
	}
	signed, err := e.outcome()
	if err != nil {
		return err
	}
	if v.config.Deposit && !e.isDeposited.Load() {
		request := v.consumer.request(signed.chain, signed.event.Bytes())
		request.Expect = nil // The expectations are about tasks.
		if _, err := v.consumer.verifier.Deposit(ctx, request); err != nil {
			return v.consumer.explain(err, "the answer", codeInternal)
		}
		e.isDeposited.Store(true)
	}
	return v.call.sendEvent(signed.event, &carriage.Evidence{Chain: signed.chain})
}

// ask makes a call to the agent. It sends the caller what is progress, and has an answer signed
// but leaves it for conclude to send.
func (v *visit) ask(ctx context.Context, method string, params []byte) error {
	e := v.exchange
	ctx, cancel := untilEnd(ctx, e.turn)
	defer cancel()
	isAnswer := e.canBeAnswered()
	switch {
	case method == methodSend && !v.call.returnsImmediately():
		isAnswer = (*carriage.Event).IsAnswer // The agent responds only when it has finished.
	case method == methodSend || method == methodStream:
		isAnswer = e.isNewAnswer
	}
	if method == methodStream || method == methodSubscribe {
		return v.relayStream(ctx, method, params, isAnswer)
	}
	got, err := v.agent.call(ctx, v.agentHeaders(v.call, e.turn), method, params)
	if err != nil {
		return err
	}
	if err := v.note(got.event); err != nil {
		return err
	}
	if isAnswer(got.event) {
		return e.sign(ctx, got.event)
	}
	if method == methodSend {
		v.exchanges.acknowledge(e)
	}
	return v.sendProgress(ctx, got.event)
}

// note records an event from the agent, or returns an error if it cannot be the exchange's.
func (v *visit) note(event *carriage.Event) error {
	e := v.exchange
	if !v.exchanges.bind(e, event.Value) {
		return v.agent.invalid("it is about another task")
	}
	e.turn.touch()
	if memory := workingMemory(event.Bytes()); memory > e.responseMemory.Load() {
		e.responseMemory.Store(memory)
	}
	if state := stateOf(event); state == a2a.TaskStateSubmitted || state == a2a.TaskStateWorking {
		e.hasResumed.Store(true)
	}
	return nil
}

// fetchAnswer reads the whole task from the agent, and has it signed.
func (v *visit) fetchAnswer(ctx context.Context, isAnswer func(*carriage.Event) bool) error {
	e := v.exchange
	ctx, cancel := untilEnd(ctx, e.turn)
	defer cancel()
	got, err := v.agent.call(ctx, v.agentHeaders(v.call, e.turn), methodGet, v.exchanges.query(e, v.historyLength()))
	if err != nil {
		return err
	}
	if err := v.note(got.event); err != nil {
		return err
	}
	if !isAnswer(got.event) {
		return v.agent.invalid("its stream has ended, but its task has not")
	}
	return e.sign(ctx, got.event)
}

// canBeAnswered returns the test for an answer in the response to a poll that starts now.
//
// After a further message, a task keeps its old status until the agent changes it. Signing that
// would claim that the agent answered the new input with its old question. What the exchange
// learns while the poll is under way does not count, because the response may be older.
func (e *exchange) canBeAnswered() func(*carriage.Event) bool {
	switch {
	case !isClosed(e.acknowledged):
		return func(*carriage.Event) bool { return false }
	case e.hasResumed.Load():
		return (*carriage.Event).IsAnswer
	}
	return e.isNewAnswer
}

// isNewAnswer reports whether an event is an answer, other than the one to the message before.
func (e *exchange) isNewAnswer(event *carriage.Event) bool {
	task, isTask := event.Value.(*a2a.Task)
	return event.IsAnswer() && (!isTask || e.continues == nil || !reflect.DeepEqual(task.Status, *e.continues))
}

// stateOf returns the state that an event gives its task, if it gives one.
func stateOf(event *carriage.Event) a2a.TaskState {
	switch value := event.Value.(type) {
	case *a2a.Task:
		return value.Status.State
	case *a2a.TaskStatusUpdateEvent:
		return value.Status.State
	}
	return a2a.TaskStateUnspecified
}

// sendProgress signs events as the visit's next segment, and sends them. A task that looks
// finished, but is not the answer, is sent as submitted so that the caller keeps waiting.
//
// A segment has no event and is never final, so that nothing can take it for the turn's output.
func (v *visit) sendProgress(ctx context.Context, events ...*carriage.Event) error {
	for i, event := range events {
		if task, ok := event.Value.(*a2a.Task); ok && event.EndsTurn() {
			waiting := *task
			waiting.Status = a2a.TaskStatus{State: a2a.TaskStateSubmitted}
			var err error
			events[i], err = carriage.NewEvent(&waiting)
			if err != nil {
				return err
			}
		}
	}
	content, err := carriage.ProgressBytes(events...)
	if err != nil {
		return v.agent.invalid(err.Error())
	}
	// The answer may hold the id, because the turn has ended by then.
	if v.exchange.turn.isNamedIn(string(content)) {
		return v.agent.invalid("its progress holds the turn's trace id, which must not leave this host")
	}
	parent := v.exchange.turn.input
	input := parent.Leaf()
	v.segment, err = v.proxy.signer.Sign(ctx, attest.Statement{
		System: input.SystemID, Instance: input.InstanceID, Context: input.Context, Lifetime: input.ExpiresAt.Sub(input.CreatedAt),
		Parent: parent, Output: content, Scope: receipt.PerNTokens, Segment: &attest.Segment{After: v.segment},
	})
	if err != nil {
		return err
	}
	last := len(events) - 1
	for _, event := range events[:last] {
		if err := v.call.sendEvent(event, nil); err != nil {
			return err
		}
	}
	return v.call.sendEvent(events[last], &carriage.Evidence{Chain: v.segment})
}
