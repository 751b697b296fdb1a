package mcp

import (
	"strings"
	"testing"
)

// BenchmarkLargestResult encodes a result that is just under the limit.
func BenchmarkLargestResult(b *testing.B) {
	result := Result{Untrusted: strings.Repeat("x", maxResultBytes/2-1024)}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := result.encode(); err != nil {
			b.Fatal(err)
		}
	}
}
