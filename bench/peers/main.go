// Command peers times verification in process, from bytes to result and with no
// result remembered, beside crypto/ed25519 and another library in the same run.
// It is a module of its own, so that verifierd does not depend on its peers.
package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/biscuit-auth/biscuit-go/v2"

	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

const (
	inputs = 4000
	// slice is how many inputs one side gets before the other's turn, so that noise hits both.
	slice = 100
)

func main() {
	few := workload.NewDeployers(20)
	linked := workload.Shape{Receipts: 5, Design: receipt.LinkedList, OneDeployer: true}
	timeVerifierd("verifierd, 5 linked_list receipts", few, linked, 3)
	timeVerifierd("verifierd, 5 signed_dag receipts, 13 signatures", few, workload.Shape{Receipts: 5}, 2)
	timeVerifierd("the same with 10,000 keys in even use, from a cold start", workload.NewDeployers(10_000), workload.Shape{Receipts: 5}, 0)
	timeBiscuit(few.Signatures(workload.Generate(inputs, func(int) []byte { return few.Request(linked) })))
}

// timeVerifierd first runs warm passes, in which busy keys earn their tables.
func timeVerifierd(name string, deployers workload.Deployers, shape workload.Shape, warm int) {
	requests := workload.Generate(inputs, func(int) []byte { return deployers.Request(shape) })
	signatures, registry := deployers.Signatures(requests), deployers.Facts().Registry()
	with := func(checker *sigcheck.Checker) func(int) {
		verifier := verify.Verifier{Limits: verify.DefaultLimits, Signatures: checker}
		return func(i int) {
			sub := must.Get(submission.Parse(requests[i], verify.Act))
			if result := verifier.Judge(&verify.Request{Bundle: sub.Bundle, Outputs: sub.Outputs, Now: time.Now()}, registry); !result.Valid {
				panic(result.Detail)
			}
		}
	}
	fast := with(sigcheck.New(160 << 20))
	for i := range warm * inputs {
		fast(i % inputs)
	}
	if warm > 0 {
		compare(name, fast, "its signatures in crypto/ed25519", func(i int) { workload.Stdlib(signatures[i]) })
	} else {
		compare(name, fast, "verifierd on crypto/ed25519", with(nil))
	}
}

func timeBiscuit(fiveSignatures [][]workload.Signature) {
	public, private, err := ed25519.GenerateKey(nil)
	must.Do(err)
	fact := func(name string) biscuit.Fact {
		return biscuit.Fact{Predicate: biscuit.Predicate{Name: name, IDs: []biscuit.Term{biscuit.String(rand.Text())}}}
	}
	tokens := workload.Generate(inputs, func(int) []byte {
		builder := biscuit.NewBuilder(private)
		must.Do(builder.AddAuthorityFact(fact("output")))
		token := must.Get(builder.Build())
		for range 4 {
			block := token.CreateBlock()
			must.Do(block.AddFact(fact("output")))
			token = must.Get(token.Append(rand.Reader, block.Build()))
		}
		return must.Get(token.Serialize())
	})
	// Making the authorizer checks the signatures. No Datalog is run, which favours biscuit.
	compare("biscuit-go, 5 blocks", func(i int) { must.Get(must.Get(biscuit.Unmarshal(tokens[i])).Authorizer(public)) },
		"5 signatures in crypto/ed25519", func(i int) { workload.Stdlib(fiveSignatures[i]) })
}

func compare(name string, subject func(int), baseName string, base func(int)) {
	var (
		ratios []float64
		times  []time.Duration
	)
	for from := 0; from < inputs; from += slice {
		timed := func(run func(int)) time.Duration {
			start := time.Now()
			for i := from; i < from+slice; i++ {
				run(i)
			}
			return time.Since(start) / slice
		}
		own := timed(subject)
		times, ratios = append(times, own), append(ratios, float64(own)/float64(timed(base)))
	}
	slices.Sort(ratios)
	slices.Sort(times)
	fmt.Printf("%s\n  %d µs: %.2f× the time of %s\n", name, times[len(times)/2].Microseconds(), ratios[len(ratios)/2], baseName)
}
