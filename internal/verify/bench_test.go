package verify_test

import (
	"fmt"
	"testing"

	"github.com/verifierd/verifierd/internal/service/submission"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
)

// BenchmarkChainLength parses and decides a chain that no memo has seen.
// Time and memory for each receipt should not grow with the length.
func BenchmarkChainLength(b *testing.B) {
	for _, design := range Designs {
		for _, length := range []int{40, 400, 4000} {
			b.Run(fmt.Sprint(design, "/", length), func(b *testing.B) {
				w := newWorld(1)
				w.waive("acme", "bolt")
				var leaf *Receipt
				for i := range length {
					leaf = w.Sign([]*Key{w.acme, w.bolt}[i%2], leaf, design)
				}
				body, registry := JSON(leaf.Request()), w.Registry()
				verifier := &verify.Verifier{Limits: verify.DefaultLimits, Signatures: sigcheck.New(16 << 20)}
				b.ReportAllocs()
				for b.Loop() {
					sub, err := submission.Parse(body, verify.Act)
					if err != nil {
						b.Fatal(err)
					}
					request := &verify.Request{Bundle: sub.Bundle, Outputs: sub.Outputs, Now: now}
					if result := decide(verifier, request, registry, verify.NewState(length)); !result.Valid {
						b.Fatal(result.Detail)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*length), "ns/receipt")
			})
		}
	}
}

// BenchmarkStreamPosition decides the segments that come after many others.
func BenchmarkStreamPosition(b *testing.B) {
	for _, earlier := range []int{0, 10_000} {
		b.Run(fmt.Sprint("after/", earlier), func(b *testing.B) {
			w, state := newWorld(1), verify.NewState(0)
			root, registry := w.root(), w.Registry()
			var last *Receipt
			next := func() {
				b.StopTimer()
				last = w.under(root, Segment("chat", last, false))
				request := parse(last.Request(byPieces), verify.Act)
				b.StartTimer()
				if result := decide(plain, request, registry, state); !result.Valid {
					b.Fatal(result.Detail)
				}
			}
			for range earlier {
				next()
			}
			b.ReportAllocs()
			for b.Loop() {
				next()
			}
		})
	}
}
