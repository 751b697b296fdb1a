package attest

import (
	"context"
	"errors"
	"sync"

	"github.com/verifierd/verifierd/receipt"
)

// Turn records one turn of an agent: an input, any tool calls and their results, and
// an output. A step that returns an error is not recorded, and the turn can
// continue. It is safe for concurrent use, and steps are added to the chain in the
// order in which they arrive.
type Turn struct {
	signer *Signer

	mu    sync.Mutex
	head  *Chain
	state *turnState // nil once the turn is closed
}

// BeginTurn signs an input, whose Output is the prompt, and returns the turn that it
// opens. The turn sets each statement's Event itself. If this or a later statement
// has an Event, only its References are used.
//
// The prompt and each tool result are signed as salted hashes. To prove them later,
// keep the [Chain.OutputSalts] of the turn's chain.
func (s *Signer) BeginTurn(ctx context.Context, input Statement) (*Turn, error) {
	input.setEvent(receipt.Event{Type: receipt.EventInput})
	head, err := s.Sign(ctx, input)
	if err != nil {
		return nil, err
	}
	return s.turnOf(head), nil
}

// turnOf returns the turn that the chain's leaf, which is an input, opens.
func (s *Signer) turnOf(input *Chain) *Turn {
	return &Turn{signer: s, head: input, state: input.turns.ofInstance(s.deployer, input.leaf.InstanceID)}
}

// setEvent replaces the statement's event, keeping only its references.
func (st *Statement) setEvent(event receipt.Event) {
	if st.Event != nil {
		event.References = st.Event.References
	}
	st.Event = &event
}

// Chain returns the chain that ends in the turn's latest step.
func (t *Turn) Chain() *Chain {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.head
}

// Call is a recorded tool call.
type Call struct {
	// Chain ends in the call's receipt. Use it as the Parent of any work that the call
	// delegates.
	Chain *Chain
	// Salt is needed to prove the hashed arguments later. No receipt contains it, so
	// keep it.
	Salt Salt

	turn *Turn
}

// Call records a tool call, whether the policy allowed or denied it. Call it before
// the tool runs. An allowed call needs a [Call.Result] before the turn can close.
func (t *Turn) Call(ctx context.Context, call ToolCall) (*Call, error) {
	event, salt, err := call.Event()
	if err != nil {
		return nil, err
	}
	chain, err := t.step(ctx, Statement{Event: event})
	if err != nil {
		return nil, err
	}
	return &Call{Chain: chain, Salt: salt, turn: t}, nil
}

// Result records the status of an allowed call, and what it returned as the Output
// of result. [Chain.OutputSalt] of the returned chain is the result's salt. It
// returns an error if the call was denied or already has a result.
func (c *Call) Result(ctx context.Context, status int64, result Statement) (*Chain, error) {
	result.setEvent(receipt.Event{Type: receipt.EventToolResult, CallID: c.Chain.leaf.Event.CallID, Status: &status})
	return c.turn.step(ctx, result)
}

// Output records the agent's answer, closes the turn, and returns the chain to send
// with the answer. It returns an error if an allowed call has no result yet.
func (t *Turn) Output(ctx context.Context, answer Statement) (*Chain, error) {
	answer.setEvent(receipt.Event{Type: receipt.EventOutput})
	return t.step(ctx, answer)
}

// Stream is like [Turn.Output], but returns a stream to write the answer to. See
// [Signer.Stream].
func (t *Turn) Stream(ctx context.Context, answer Statement, emit EmitFunc) (*Stream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	answer.setEvent(receipt.Event{Type: receipt.EventOutput})
	if err := t.setParent(&answer); err != nil {
		return nil, err
	}
	// Check a copy, because continueTurn fixes a statement's creation time, and each
	// segment needs its own.
	trial := answer
	if err := trial.continueTurn(t.state); err != nil {
		return nil, err
	}
	answer.Instance = trial.Instance
	t.state = nil
	return t.signer.Stream(ctx, answer, emit), nil
}

func (t *Turn) step(ctx context.Context, st Statement) (*Chain, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.setParent(&st); err != nil {
		return nil, err
	}
	chain, err := t.signer.sign(ctx, &st, t.state)
	if err != nil {
		return nil, err
	}
	t.head = chain
	t.state = chain.turns.ofInstance(t.signer.deployer, chain.leaf.InstanceID)
	return chain, nil
}

// setParent makes the statement a child of the turn's latest step. The caller must
// hold t.mu.
func (t *Turn) setParent(st *Statement) error {
	switch {
	case t.state == nil:
		return errors.New("the turn has had its output")
	case st.Parent != nil:
		return errors.New("a step's parent is the step before it: pass other chains as Joins")
	case st.Segment != nil && st.Segment.After != nil:
		return errors.New("a step of a turn cannot continue another stream")
	}
	st.Parent = t.head
	return nil
}
