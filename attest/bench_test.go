package attest_test

import (
	"crypto/ed25519"
	"fmt"
	"testing"
	"time"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

// BenchmarkSign alternates a receipt with one bare signature over the same
// bytes, so that both meet the same noise. Both keys are long-lived, since
// crypto/ed25519 caches an expanded key. Read ns/receipt and x-bare, not ns/op.
func BenchmarkSign(b *testing.B) {
	for _, depth := range []int{1, 4000} {
		for _, design := range designs {
			b.Run(fmt.Sprintf("%s/depth=%d", design, depth), func(b *testing.B) {
				benchmarkSign(b, acme, attest.Statement{Parent: grow(nil, design, depth), Design: design})
			})
		}
	}
	b.Run("across_deployers", func(b *testing.B) {
		benchmarkSign(b, globex, attest.Statement{Parent: under(nil, acme), CoSigners: by(acme)})
	})
}

func benchmarkSign(b *testing.B, signer *attest.Signer, st attest.Statement) {
	st.System, st.Output = "writer", make([]byte, 256)
	key := newKey()
	var signing, bare time.Duration
	b.ReportAllocs()
	for b.Loop() {
		start := time.Now()
		chain := must(signer.Sign(ctx, st))
		signed := time.Now()
		ed25519.Sign(key, chain.Leaf().SignedBytes())
		signing, bare = signing+signed.Sub(start), bare+time.Since(signed)
	}
	b.ReportMetric(float64(signing)/float64(b.N), "ns/receipt")
	b.ReportMetric(float64(bare)/float64(b.N), "ns/bare")
	b.ReportMetric(float64(signing)/float64(bare), "x-bare")
}

func BenchmarkGrowChain(b *testing.B) {
	for _, design := range []receipt.Design{receipt.LinkedList, receipt.Merkle} {
		for _, length := range []int{40, 400, 4000} {
			b.Run(fmt.Sprintf("%s/%d", design, length), func(b *testing.B) {
				for b.Loop() {
					grow(nil, design, length)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*length), "ns/receipt")
			})
		}
	}
}

func BenchmarkStreamSegment(b *testing.B) {
	stream := must(beginTurn().Stream(ctx, attest.Statement{}, func(*attest.Chain, []byte) error { return nil }))
	stream.SetGatherTime(0)
	for b.Loop() {
		must(stream.Write([]byte("a few tokens")))
	}
}
