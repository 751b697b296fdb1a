package attest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/verifierd/verifierd/attest"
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

	plan := must(acme.Sign(ctx, attest.Statement{System: "planner", Output: []byte("the plan")}))
	text := must(globex.Sign(ctx, attest.Statement{
		System: "writer", Output: []byte("the text"), Parent: plan, CoSigners: []attest.CoSigner{acme},
	}))

	for _, r := range text.Bundle().Chain {
		fmt.Println(r.Deployer, r.SystemID, r.ChainProof.Design, r.ChainProof.CoSigners)
	}
	// Output:
	// acme planner linked_list []
	// globex writer signed_dag [acme globex]
}
