// Package workload makes the signed requests that the benchmarks send.
package workload

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// Deployers are signers with one key each.
type Deployers []*attest.Signer

// NewDeployers makes count deployers, with names that no earlier run has used.
func NewDeployers(count int) Deployers {
	run := rand.Uint32()
	return Generate(count, func(i int) *attest.Signer {
		return must.Get(attest.GenerateSigner(fmt.Sprintf("company-%08x-%d", run, i)))
	})
}

// Facts returns the deployers' keys as a registry would hold them.
func (d Deployers) Facts() (facts verify.Facts) {
	for _, signer := range d {
		facts.Keys = append(facts.Keys, &api.Key{
			KeyID: signer.KeyID(), Deployer: signer.Deployer(), PublicKey: api.PublicKey(signer.PublicKey()), Status: api.StatusActive,
		})
	}
	return facts
}

// Shape describes a kind of request. With only Receipts set, every edge is
// co-signed across deployers, so five receipts have 13 signatures.
type Shape struct {
	Receipts      int
	Design        receipt.Design
	Version       receipt.Version
	OneDeployer   bool
	NonASCII      bool
	Indented      bool
	OutputBytes   int
	WrongOutput   bool
	Idempotent    bool
	Lifetime, Age time.Duration
	// AttributeBytes pads each receipt.
	AttributeBytes int
}

var systems = []string{"planner", "researcher", "retriever", "pricing-agent", "writer", "reviewer", "booking-agent"}

// randomHex returns 32 random hex digits.
func randomHex() string { return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()) }

// Chain signs a chain that was never seen, through deployers drawn at random.
func (d Deployers) Chain(shape Shape) (chain *attest.Chain, output string) {
	at := rand.IntN(len(d))
	ids := receipt.Context{RequestID: "req-" + randomHex(), TraceID: randomHex(), TenantID: fmt.Sprintf("tenant-%d", rand.IntN(100))}
	for depth := range shape.Receipts {
		output = fmt.Sprintf("step %d quotes %d cents for order %016x.", depth, rand.IntN(1e6), rand.Uint64()) + strings.Repeat(" ", shape.OutputBytes)
		statement := attest.Statement{
			System: systems[rand.IntN(len(systems))], Output: []byte(output), Parent: chain, Design: shape.Design, Version: shape.Version, Lifetime: shape.Lifetime,
			Instance: randomHex(),
		}
		if shape.Version != receipt.V2 { // A v2 payload has no context member.
			statement.Context = ids
		}
		if shape.Age > 0 {
			statement.CreatedAt = time.Now().Add(-shape.Age)
		}
		if shape.AttributeBytes > 0 {
			statement.Attributes = fmt.Appendf(nil, `{"padding":"%*s"}`, shape.AttributeBytes, "")
		}
		if shape.NonASCII {
			statement.System = "計画-é-😀-" + statement.System
		}
		if shape.Design == "" {
			statement.Design = receipt.SignedDAG
		}
		if depth > 0 && !shape.OneDeployer {
			if statement.Design == receipt.SignedDAG {
				statement.CoSigners = []attest.CoSigner{d[at]}
			}
			at = (at + 1 + rand.IntN(len(d)-1)) % len(d)
		}
		chain = must.Get(d[at].Sign(context.Background(), statement))
	}
	return chain, output
}

// Request returns the body of a /verify request for a new chain.
func (d Deployers) Request(shape Shape) []byte {
	chain, output := d.Chain(shape)
	if shape.WrongOutput {
		output += "!"
	}
	request := api.Request{Bundle: chain.Bundle(), Output: &output}
	if shape.Idempotent {
		request.IdempotencyKey = new(fmt.Sprintf("job-%016x", rand.Uint64()))
	}
	if shape.Indented {
		return must.Get(json.Marshal(&request, jsontext.WithIndent("  ")))
	}
	return must.Get(json.Marshal(&request))
}

// Stream returns the requests for one stream's segments, under a new co-signed chain.
func (d Deployers) Stream(ancestors, segments int) (requests [][]byte) {
	parent, _ := d.Chain(Shape{Receipts: ancestors})
	signer := d[slices.IndexFunc(d, func(s *attest.Signer) bool { return s.KeyID() == parent.Leaf().KeyID })]
	stream := signer.Stream(context.Background(), attest.Statement{System: "writer", Parent: parent}, func(segment *attest.Chain, output []byte) error {
		requests = append(requests, must.Get(json.Marshal(&api.Request{Bundle: segment.Bundle(), Output: new(string(output)), Expect: &api.Expect{BindingScope: new(receipt.PerNTokens)}})))
		return nil
	})
	stream.SetGatherTime(0)
	for i := range segments - 1 {
		must.Get(fmt.Fprintf(stream, "token %d of the answer, ", i))
	}
	must.Do(stream.Close())
	return requests
}

// Signature is one signature check, with its message ready made.
type Signature struct {
	Key                ed25519.PublicKey
	Message, Signature []byte
}

// Signatures returns, for each request, every signature that it carries.
func (d Deployers) Signatures(requests [][]byte) [][]Signature {
	keys := map[string]ed25519.PublicKey{}
	for _, signer := range d {
		keys[signer.Deployer()] = signer.PublicKey()
	}
	return Generate(len(requests), func(i int) (signatures []Signature) {
		var request api.Request
		must.Do(json.Unmarshal(requests[i], &request))
		chain := request.Bundle.Chain
		for position, r := range chain {
			signatures = append(signatures, Signature{keys[r.Deployer], r.SignedBytes(), r.Signature[:]})
			for j, name := range r.ChainProof.CoSigners {
				signatures = append(signatures, Signature{keys[name], r.AppendManifest(nil, chain[position-1].ID), r.ChainProof.Signatures[j][:]})
			}
		}
		return signatures
	})
}

// Stdlib checks signatures with crypto/ed25519 and does nothing else.
func Stdlib(signatures []Signature) {
	for _, s := range signatures {
		if !ed25519.Verify(s.Key, s.Message, s.Signature) {
			panic("a benchmark's signature does not verify")
		}
	}
}

// Generate makes count values on all cores.
func Generate[T any](count int, one func(i int) T) []T {
	values, cores := make([]T, count), runtime.GOMAXPROCS(0)
	var workers sync.WaitGroup
	for core := range cores {
		workers.Go(func() {
			for i := core; i < count; i += cores {
				values[i] = one(i)
			}
		})
	}
	workers.Wait()
	return values
}
