package attest

import (
	"context"
	"errors"
	"sync"

	"github.com/verifierd/verifierd/receipt"
)

// Turn records one turn of an agent, from its input to its output. Its methods
// are safe for concurrent use: steps join the chain in the order that they come.
type Turn struct {
	signer *Signer

	mu    sync.Mutex
	head  *Chain
	state *turnState // nil once the turn is closed
}

// BeginTurn signs an input, whose Output is the prompt. An Event on this or any
// later statement of the turn serves only to list References.
//
// The prompt and each tool's result are signed as salted hashes. To prove them
// later, keep the [Chain.OutputSalts] of the turn's chain.
func (s *Signer) BeginTurn(ctx context.Context, input Statement) (*Turn, error) {
	input.setEvent(receipt.Event{Type: receipt.EventInput})
	head, err := s.Sign(ctx, input)
	if err != nil {
		return nil, err
	}
	return &Turn{signer: s, head: head, state: newTurnState(head.leaf)}, nil
}

func (st *Statement) setEvent(event receipt.Event) {
	if st.Event != nil {
		event.References = st.Event.References
	}
	st.Event = &event
}

// Chain returns the turn so far.
func (t *Turn) Chain() *Chain {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.head
}

// Call is a recorded tool call.
type Call struct {
	// Chain ends in the call. Work that the call delegates hangs under it.
	Chain *Chain
	// Salt proves the hashed arguments later. It is in no receipt, so keep it.
	Salt Salt

	turn *Turn
}

// Call records a tool call, allowed or denied. Record it before the tool runs.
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

// Result records what an allowed call returned, as the Output of result. The
// chain that it returns has the result's salt, as [Chain.OutputSalt].
func (c *Call) Result(ctx context.Context, status int64, result Statement) (*Chain, error) {
	result.setEvent(receipt.Event{Type: receipt.EventToolResult, CallID: c.Chain.leaf.Event.CallID, Status: &status})
	return c.turn.step(ctx, result)
}

// Output records the agent's answer, and closes the turn.
func (t *Turn) Output(ctx context.Context, answer Statement) (*Chain, error) {
	answer.setEvent(receipt.Event{Type: receipt.EventOutput})
	return t.step(ctx, answer)
}

// Stream closes the turn with an answer that is yet to be written. See [Signer.Stream].
func (t *Turn) Stream(ctx context.Context, answer Statement, emit EmitFunc) (*Stream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	answer.setEvent(receipt.Event{Type: receipt.EventOutput})
	if err := t.adopt(&answer); err != nil {
		return nil, err
	}
	trial := answer // completing it fixes its time, and each segment has its own
	if err := trial.continueTurn(t.state); err != nil {
		return nil, err
	}
	answer.Instance, t.state = trial.Instance, nil
	return t.signer.Stream(ctx, answer, emit), nil
}

func (t *Turn) step(ctx context.Context, st Statement) (*Chain, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.adopt(&st); err != nil {
		return nil, err
	}
	chain, err := t.signer.sign(ctx, &st, t.state)
	if err != nil {
		return nil, err
	}
	t.head = chain
	t.state.Record(&chain.leaf.Payload)
	if st.Event.Type == receipt.EventOutput {
		t.state = nil
	}
	return chain, nil
}

func (t *Turn) adopt(st *Statement) error {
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
