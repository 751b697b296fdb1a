package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

// An exchange is one message from a caller, with its turn and later its answer. A task has one
// exchange for each message.
type exchange struct {
	caller caller
	// key is the same for a retry of the message, and digest is the hash of its content.
	key    string
	digest receipt.Hash
	// tenant is the A2A tenant that the message named, which polls may not change.
	tenant string
	turn   *turn
	// continues is the status in which the message found its task, or nil if it began one.
	continues *a2a.TaskStatus

	// acknowledged is closed once the agent has responded to the message with a task or a
	// message. forwarded is closed once nothing reads that response any more.
	acknowledged, forwarded chan struct{}
	// hasResumed is set once the agent has been seen to work on the message.
	hasResumed atomic.Bool
	// responseMemory estimates the working memory of a response, from the largest so far.
	responseMemory atomic.Int64

	// signing is held while the answer is signed, which ends the turn before it sets answer.
	signing     sync.Mutex
	answer      atomic.Pointer[answer]
	isDeposited atomic.Bool

	// The table's lock guards the rest.
	taskID a2a.TaskID
	// contextIDs has the context that the message named, and the agent's if that is another.
	contextIDs []string
	isAccepted bool
	// previous is the task's exchange before this one, until the agent acknowledges this one.
	previous *exchange
}

// An answer is a turn's whole result, with the chain whose leaf signs it.
type answer struct {
	event *carriage.Event
	chain *attest.Chain
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// outcome returns the answer of an exchange whose turn has ended, or why there is none.
func (e *exchange) outcome() (*answer, error) {
	e.signing.Lock()
	defer e.signing.Unlock()
	if signed := e.answer.Load(); signed != nil {
		return signed, nil
	}
	return nil, context.Cause(e.turn.ended)
}

// sign makes an event the answer, unless the turn has ended already.
func (e *exchange) sign(ctx context.Context, event *carriage.Event) error {
	e.signing.Lock()
	defer e.signing.Unlock()
	if e.turn.ended.Err() != nil {
		return nil
	}
	chain, err := e.turn.answer(ctx, event.Bytes())
	if err != nil {
		return err
	}
	e.answer.Store(&answer{event: event, chain: chain})
	return nil
}

// size estimates the memory of an exchange whose turn has ended. JSON is held both as text and
// decoded.
func (e *exchange) size() int64 {
	const overhead, copies = 2 << 10, 4
	size := int64(overhead + len(e.tenant) + maxIDBytes)
	if signed, _ := e.outcome(); signed != nil {
		size += workingMemory(signed.event.Bytes())
	}
	for r := range e.turn.steps.Chain().Bundle().Receipts() {
		size += int64(copies * len(r.JSON()))
	}
	return size
}

// An exchangeTable holds the exchanges whose turns are open, and the latest of those that have
// ended. It is safe for concurrent use.
type exchangeTable struct {
	turns *turnTable

	mu    sync.Mutex
	byKey map[string]*exchange
	// byTask has the latest exchange of each task.
	byTask   map[a2a.TaskID]*exchange
	contexts map[string]*conversation
	kept     keptExchanges
}

// A conversation is an A2A context, which is its owner's while the table has an exchange in it.
type conversation struct {
	owner     caller
	exchanges int
}

func newExchangeTable(turns *turnTable, limits Limits) *exchangeTable {
	return &exchangeTable{
		turns: turns,
		kept:  keptExchanges{keepTime: time.Duration(limits.AnswerTime), maxBytes: limits.AnswerBytes, accounts: map[string]*keptAccount{}},
		byKey: map[string]*exchange{}, byTask: map[a2a.TaskID]*exchange{}, contexts: map[string]*conversation{},
	}
}

// taskNotFound is also the error for another caller's task, so that its id cannot be confirmed.
func taskNotFound() error {
	return rpcErrorf(codeTaskNotFound, "task_not_found", "the task is unknown, is another caller's, or was forgotten when its answer grew old or the proxy restarted")
}

// begin opens a turn for a new exchange, and returns that exchange. For a retry, it returns the
// first exchange instead. The caller must pass a new one to [exchangeTable.keep] or
// [exchangeTable.discard].
func (table *exchangeTable) begin(ctx context.Context, e *exchange, message *a2a.Message, steps *attest.Turn) (*exchange, error) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.forgetOld()
	if first := table.byKey[e.key]; first != nil {
		if first.digest != e.digest {
			return nil, reusedMessageID()
		}
		return first, nil
	}
	if err := table.checkReferences(e.caller, message); err != nil {
		return nil, err
	}
	var err error
	if message.TaskID != "" {
		e.previous = table.byTask[message.TaskID]
		e.continues, err = e.previous.awaitedStatus(e.caller)
		if err != nil {
			return nil, err
		}
	}
	e.turn, err = table.turns.begin(ctx, steps)
	if err != nil {
		return nil, err
	}
	table.byKey[e.key] = e
	// Waiting for the agent to name the context would let another caller into it meanwhile.
	table.claimContext(e, message.ContextID)
	if message.TaskID != "" {
		e.taskID = message.TaskID
		table.byTask[e.taskID] = e
	}
	return e, nil
}

func reusedMessageID() error {
	return rpcErrorf(codeInvalidParams, "bad_request", "this messageId was already used for a different message")
}

func (table *exchangeTable) checkReferences(sender caller, message *a2a.Message) error {
	if !table.mayUseContext(sender, message.ContextID) {
		return rpcErrorf(codeInvalidParams, "bad_request", "this contextId cannot be used: leave it out to begin a new context")
	}
	for _, id := range message.ReferenceTasks {
		if owner := table.byTask[id]; owner == nil || !sender.sharesConversations(owner.caller) {
			return taskNotFound()
		}
	}
	return nil
}

func (table *exchangeTable) mayUseContext(sender caller, id string) bool {
	claimed := table.contexts[id]
	return claimed == nil || sender.sharesConversations(claimed.owner)
}

// claimContext keeps a context for the exchange's caller, unless it is another's. The caller must
// hold table.mu.
func (table *exchangeTable) claimContext(e *exchange, id string) {
	isNew := id != "" && len(e.contextIDs) < 2 && !slices.Contains(e.contextIDs, id)
	if !isNew || table.byKey[e.key] != e || !table.mayUseContext(e.caller, id) {
		return
	}
	if table.contexts[id] == nil {
		table.contexts[id] = &conversation{owner: e.caller}
	}
	table.contexts[id].exchanges++
	e.contextIDs = append(e.contextIDs, id)
}

// awaitedStatus returns the status in which the exchange left its task, or an error if the
// sender may not continue that task. The exchange may be nil.
func (e *exchange) awaitedStatus(sender caller) (*a2a.TaskStatus, error) {
	if e == nil || e.caller != sender {
		return nil, taskNotFound()
	}
	if signed := e.answer.Load(); signed != nil {
		task, isTask := signed.event.Value.(*a2a.Task)
		switch {
		case isTask && !task.Status.State.Terminal():
			return new(task.Status), nil
		case !isTask && e.continues != nil: // A message leaves the task as it was.
			return e.continues, nil
		}
	}
	// Two open turns of one task would have one answer, and nothing could tell whose it is.
	return nil, rpcErrorf(codeUnsupported, "unsupported", "a task takes a further message only after it has answered with input-required or auth-required")
}

// keep notes that the exchange's input was accepted, so that it is remembered after its turn.
func (table *exchangeTable) keep(e *exchange) {
	table.mu.Lock()
	e.isAccepted = true
	table.mu.Unlock()
	context.AfterFunc(e.turn.ended, func() {
		e.turn.forgetDelegations()
		size := e.size()
		table.mu.Lock()
		defer table.mu.Unlock()
		e.previous = nil
		table.kept.add(e, size)
		table.forgetOld()
	})
}

// discard ends and forgets an exchange whose message never reached the agent.
func (table *exchangeTable) discard(e *exchange, cause error) {
	table.giveTaskBack(e)
	table.mu.Lock()
	table.forget(e)
	table.mu.Unlock()
	e.turn.end(cause)
}

// giveTaskBack undoes the claim of a further message that the agent did not take, so that the
// caller can send another.
func (table *exchangeTable) giveTaskBack(e *exchange) {
	table.mu.Lock()
	defer table.mu.Unlock()
	if e.previous != nil && table.byKey[e.previous.key] == e.previous {
		table.byTask[e.taskID] = e.previous
	}
	e.previous = nil
}

// bind notes the task and the context of an event that the agent sent for an exchange. It
// reports false if they are not the exchange's, because the event could then be another turn's.
func (table *exchangeTable) bind(e *exchange, event a2a.Event) bool {
	table.mu.Lock()
	defer table.mu.Unlock()
	info := event.TaskInfo()
	switch _, isMessage := event.(*a2a.Message); {
	case isMessage: // It is the whole answer, and leaves nothing to poll.
	case e.taskID == "" && table.byTask[info.TaskID] == nil && table.byKey[e.key] == e:
		e.taskID = info.TaskID
		table.byTask[e.taskID] = e
	case e.taskID != info.TaskID:
		return false
	}
	table.claimContext(e, info.ContextID)
	return true
}

// acknowledge notes that the agent has taken the exchange's message. Only the request that
// forwarded it may call this.
func (table *exchangeTable) acknowledge(e *exchange) {
	if isClosed(e.acknowledged) {
		return
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	e.previous = nil
	close(e.acknowledged)
}

// find returns the latest exchange of a task, if it is the poller's.
func (table *exchangeTable) find(id a2a.TaskID, poller caller) (*exchange, error) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.forgetOld()
	e := table.byTask[id]
	if e != nil && !e.isAccepted {
		// Nothing may be asked of the agent, or signed, under an input that has no accept yet.
		e = e.previous
	}
	if e == nil || poller.credential == "" || e.caller.credential != poller.credential {
		return nil, taskNotFound()
	}
	return e, nil
}

// query returns the params of a call about the exchange's task.
func (table *exchangeTable) query(e *exchange, historyLength *int) []byte {
	table.mu.Lock()
	defer table.mu.Unlock()
	return (&taskQuery{ID: e.taskID, Tenant: e.tenant, HistoryLength: historyLength}).encode()
}

// forgetOld drops ended exchanges until the rest are within the limits. The caller must hold
// table.mu.
func (table *exchangeTable) forgetOld() {
	for e := table.kept.takeExcess(); e != nil; e = table.kept.takeExcess() {
		table.forget(e)
	}
}

// forget removes an exchange from the indexes. The caller must hold table.mu.
func (table *exchangeTable) forget(e *exchange) {
	delete(table.byKey, e.key)
	if table.byTask[e.taskID] == e {
		delete(table.byTask, e.taskID)
	}
	for _, id := range e.contextIDs {
		table.contexts[id].exchanges--
		if table.contexts[id].exchanges == 0 {
			delete(table.contexts, id)
		}
	}
	e.contextIDs = nil
}
