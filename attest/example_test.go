package attest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	acme, globex := must(attest.GenerateSigner("acme")), must(attest.GenerateSigner("globex"))
	task := []byte("Write about tides.")

	// The parent sends the delegation, as JSON, together with the task.
	plan := must(acme.Sign(ctx, attest.Statement{System: "planner", Output: []byte("the plan")}))
	delegation := must(acme.Delegate(ctx, attest.Task{Parent: plan, Deployer: "globex", System: "writer", Output: task}))
	message := must(delegation.MarshalJSON())

	// The child seals it. Before it works, it has its verifier accept turn.Chain().
	received := must(attest.ParseDelegation(message))
	turn := must(globex.BeginDelegatedTurn(ctx, received, attest.ReceivedTask{System: "writer", Output: task}))
	text := must(turn.Output(ctx, attest.Statement{Output: []byte("the text")}))

	// The parent has its verifier accept the answer, and joins it.
	final := must(acme.Sign(ctx, attest.Statement{
		System: "editor", Output: []byte("the article"), Parent: plan,
		Answers: []attest.Answer{{Delegation: delegation, Chain: text}},
	}))

	for _, r := range final.Bundle().AuxiliaryChains[0] {
		fmt.Println(r.Deployer, r.SystemID, r.ChainProof.Design, r.ChainProof.CoSigners)
	}
	// Output:
	// acme planner linked_list []
	// globex writer signed_dag [acme globex]
	// globex writer linked_list []
}

func ExampleParseChain() {
	ctx := context.Background()
	signer := must(attest.GenerateSigner("acme"))
	plan := must(signer.Sign(ctx, attest.Statement{System: "planner", Output: []byte("the plan")}))
	bundle := must(plan.MarshalJSON())

	// Another of acme's agents receives the bundle, and signs its own output under it.
	parent := must(attest.ParseChain(bundle))
	text := must(signer.Sign(ctx, attest.Statement{System: "writer", Output: []byte("the text"), Parent: parent}))

	fmt.Println(text.Len(), *text.Leaf().ParentID == plan.Leaf().InstanceID)
	// Output: 2 true
}

func ExampleSigner_BeginTurn() {
	ctx := context.Background()
	signer := must(attest.GenerateSigner("acme"))

	turn := must(signer.BeginTurn(ctx, attest.Statement{System: "assistant", Output: []byte("Is it raining?")}))
	call := must(turn.Call(ctx, attest.ToolCall{
		Tool:      receipt.Tool{Name: "weather", Version: "1"},
		Policy:    receipt.Policy{ID: "read-only", Version: "3", Decision: receipt.Allow},
		Arguments: map[string]string{"city": "Oslo"},
	}))
	must(call.Result(ctx, 200, attest.Statement{Output: []byte("rain")}))
	chain := must(turn.Output(ctx, attest.Statement{Output: []byte("Yes.")}))

	// Keep chain.OutputSalts() and call.Salt to prove the hidden content later.
	for _, r := range chain.Bundle().Chain {
		fmt.Println(r.Event.Type, "salted output:", r.OutputSalted)
	}
	// Output:
	// input salted output: true
	// tool_call salted output: false
	// tool_result salted output: true
	// output salted output: false
}

func ExampleSigner_Stream() {
	signer := must(attest.GenerateSigner("acme"))

	// To send the segments to a consumer, use attest.NDJSON(w) as this function.
	emit := func(chain *attest.Chain, output []byte) error {
		segment := chain.Leaf().Segment
		fmt.Printf("%d %q final: %t\n", segment.Index, output, segment.Final)
		return nil
	}
	stream := signer.Stream(context.Background(), attest.Statement{System: "writer"}, emit)
	defer stream.Abort() // After an early return, the output must not look complete.

	stream.SetGatherTime(0) // By default, writes that come close together share a segment.
	must(fmt.Fprint(stream, "Hello, "))
	must(fmt.Fprint(stream, "world."))
	if err := stream.Close(); err != nil {
		log.Panic(err)
	}
	// Output:
	// 0 "Hello, " final: false
	// 1 "world." final: false
	// 2 "" final: true
}

func ExampleErrConsentRequired() {
	ctx := context.Background()
	acme := must(attest.GenerateSigner("acme"))
	globex := must(attest.GenerateSigner("globex"))
	plan := must(acme.Sign(ctx, attest.Statement{System: "planner", Output: []byte("the plan")}))

	// Globex tries to sign under acme's receipt without acme's co-signature.
	_, err := globex.Sign(ctx, attest.Statement{System: "writer", Output: []byte("the text"), Parent: plan})

	fmt.Println(errors.Is(err, attest.ErrConsentRequired))
	// Output: true
}
