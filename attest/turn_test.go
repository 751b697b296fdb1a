package attest_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/receipt"
)

func beginTurn() *attest.Turn {
	return must(acme.BeginTurn(ctx, attest.Statement{
		System: "agent", Output: []byte("prompt"), Context: receipt.Context{RequestID: "r1"}, Audience: []string{"billing"}, Lifetime: time.Hour,
	}))
}

func TestTurnWithParallelCallsAndAPartner(t *testing.T) {
	turn := beginTurn()
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			call := must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: allow, Arguments: map[string]int{"page": i}}))
			answer := must(globex.Sign(ctx, attest.Statement{System: "index", Parent: call.Chain, CoSigners: by(acme)}))
			must(call.Result(ctx, 200, attest.Statement{Output: []byte("hits"), Joins: []*attest.Chain{answer}}))
		})
	}
	group.Wait()
	wantError(t, newConsumer().Accept(turn.Chain(), "hits"), "expectation_failed")
	denied := must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: deny}))
	wantError(t, errorOf(denied.Result(ctx, 200, attest.Statement{})), "answers no earlier call")

	sources := &receipt.Event{References: []receipt.Reference{{Label: "handbook"}}}
	chain := must(turn.Output(ctx, attest.Statement{Output: []byte("answer"), Event: sources}))
	wantAccepted(t, chain, "answer")
	r := chain.Leaf()
	if *r.Event.ToolCalls != 9 || len(r.Event.References) != 1 || len(r.Audience) != 1 || r.ExpiresAt.Sub(r.CreatedAt) != time.Hour {
		t.Errorf("the output is %s", r.SignedBytes())
	}
	wantError(t, errorOf(turn.Output(ctx, attest.Statement{})), "has had its output")
}

func TestRefusedStepLeavesTheTurnUsable(t *testing.T) {
	turn := beginTurn()
	call := must(turn.Call(ctx, attest.ToolCall{ID: "c1", Tool: search, Policy: allow}))
	wantError(t, errorOf(turn.Call(ctx, attest.ToolCall{ID: "c1", Tool: search, Policy: allow})), "used twice")
	wantError(t, errorOf(turn.Call(ctx, attest.ToolCall{Tool: search})), "policy")
	wantError(t, errorOf(turn.Output(ctx, attest.Statement{})), "1 allowed tool calls had no result")
	wantError(t, errorOf(turn.Stream(ctx, attest.Statement{}, nil)), "1 allowed tool calls had no result")
	wantError(t, errorOf(call.Result(ctx, 0, attest.Statement{Parent: call.Chain})), "as Joins")
	wantError(t, errorOf(call.Result(ctx, 0, attest.Statement{Context: receipt.Context{RequestID: "r2"}})), "request_id")
	must(call.Result(ctx, 0, attest.Statement{}))
	wantError(t, errorOf(call.Result(ctx, 0, attest.Statement{})), "answers no earlier call")
	wantAccepted(t, must(turn.Output(ctx, attest.Statement{})), "")
}

func TestStepFindsTheInnermostOpenTurn(t *testing.T) {
	output := func(parent *attest.Chain) (*attest.Chain, error) {
		return acme.Sign(ctx, attest.Statement{Parent: viaJSON(parent), Event: &receipt.Event{Type: receipt.EventOutput}})
	}
	outer := must(beginTurn().Call(ctx, attest.ToolCall{Tool: search, Policy: deny})).Chain
	inner := must(acme.BeginTurn(ctx, attest.Statement{System: "agent", Parent: outer})).Chain()
	first := must(output(inner))
	second := must(output(first))
	if first.Leaf().InstanceID != inner.Leaf().InstanceID || second.Leaf().InstanceID != outer.Leaf().InstanceID || *second.Leaf().Event.ToolCalls != 1 {
		t.Errorf("closed %s\nand then %s", first.Leaf().SignedBytes(), second.Leaf().SignedBytes())
	}
	wantAccepted(t, second, "")
	wantError(t, errorOf(output(second)), "no open turn")
}

// Steps come in any order, and those that the signer lets through must make a valid trace.
func TestSignedStepsMakeValidTraces(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		chain := beginTurn().Chain()
		instances := []string{"", chain.Leaf().InstanceID, "other"}
		for range 25 {
			event := &receipt.Event{Type: rapid.SampledFrom(receipt.EventTypes()).Draw(t, "type")}
			id := fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "call"))
			switch event.Type {
			case receipt.EventToolCall:
				event, _, _ = attest.ToolCall{ID: id, Tool: search, Policy: rapid.SampledFrom([]receipt.Policy{allow, deny}).Draw(t, "policy")}.Event()
			case receipt.EventToolResult:
				event.CallID, event.Status = id, new(int64(200))
			}
			st := attest.Statement{System: "agent", Parent: chain, Event: event, Instance: rapid.SampledFrom(instances).Draw(t, "instance")}
			if next, err := acme.Sign(ctx, st); err == nil {
				chain = next
			}
		}
		wantAccepted(t, under(chain, acme), "")
	})
}

func TestArgumentsAreHiddenUnlessNamed(t *testing.T) {
	arguments := jsontext.Value(`{"query": "rates", "pin": 1234.0}`)
	call := attest.ToolCall{Arguments: arguments}
	event, salt, _ := call.Event()
	if want := sha256.Sum256(append(salt[:], `{"pin":1234,"query":"rates"}`...)); event.Arguments != nil || *event.ArgumentsHash != want {
		t.Errorf("the event is %+v", event)
	}
	if again, _, _ := call.Event(); *again.ArgumentsHash == *event.ArgumentsHash {
		t.Error("equal arguments have equal hashes")
	}

	call.Clear = []string{"query", "absent"}
	event, salt, _ = call.Event()
	pinSalt := salt.For("pin")
	want := fmt.Appendf(nil, `{"pin":{"salted_sha256":"%x"},"query":"rates"}`, sha256.Sum256(append(pinSalt[:], `{"pin":1234}`...)))
	if got := must(receipt.Canonical(event.Arguments, receipt.V2JCS)); !bytes.Equal(got, want) || event.ArgumentsHash != nil || pinSalt == salt.For("query") {
		t.Errorf("the arguments are %s, want %s", got, want)
	}
}

func TestBadArguments(t *testing.T) {
	for want, arguments := range map[string]any{
		"must be a JSON object":  []int{1},
		`"/id" does not fit`:     map[string]int64{"id": 9007199254740993},
		"duplicate object membe": jsontext.Value(`{"a":1,"a":2}`),
	} {
		_, _, err := attest.ToolCall{Arguments: arguments}.Event()
		wantError(t, err, want)
	}
	if _, _, err := (attest.ToolCall{Arguments: map[string][]byte{"file": make([]byte, 1<<17)}}).Event(); err != nil {
		t.Errorf("hashed arguments may be larger than a payload: %v", err)
	}
}

func TestAMisreadNumberIsNeverSigned(t *testing.T) {
	for _, number := range attesttest.MisreadNumbers() {
		object := jsontext.Value(`{"amount":[` + number + `]}`)
		wantError(t, errorOf(acme.Sign(ctx, attest.Statement{System: "agent", Attributes: object})), "amount")
		for _, inClear := range [][]string{nil, {"amount"}, {"other"}} {
			wantError(t, errorOf(beginTurn().Call(ctx, attest.ToolCall{Tool: search, Policy: allow, Arguments: object, Clear: inClear})), "amount")
		}
		event := &receipt.Event{Type: receipt.EventToolCall, Tool: search, Policy: allow, Arguments: object}
		wantError(t, errorOf(acme.Sign(ctx, attest.Statement{Parent: beginTurn().Chain(), Event: event})), "amount")
	}
}
