package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// concurrentStreams is how many streams are read at once, each on its own connection.
const concurrentStreams = 4

// ancestors compares the CPU of a segment that names 200 ancestors with that of one that names one.
func (b *bench) ancestors() {
	segments := max(b.requests/30, 2)
	for _, path := range []string{"/verify", "/verify/batch"} {
		var one, many time.Duration
		for range 2 {
			one += b.segmentCPU(path, 1, segments) / 2
			many += b.segmentCPU(path, 200, segments) / 2
		}
		fmt.Printf("POST %s, %d streams of %d segments that name their ancestors\n  µs of CPU each, in the server and PostgreSQL: %d under 1 ancestor, %d under 200, which is %.2f×\n",
			path, concurrentStreams, segments, one.Microseconds(), many.Microseconds(), float64(many)/float64(one))
	}
}

// segmentCPU returns the time that the server and PostgreSQL spend on a segment, indexing included.
func (b *bench) segmentCPU(path string, ancestors, segments int) time.Duration {
	streams := workload.Generate(concurrentStreams, func(int) [][]byte { return b.startStream(ancestors, segments) })
	time.Sleep(settle)
	before := b.server.Usage()
	var readers sync.WaitGroup
	for _, bodies := range streams {
		load := rig.Load{Path: path, Bodies: bodies, Connections: 1, Want: rig.Accepted, Lines: 1}
		if path == "/verify/batch" {
			load.Bodies = [][]byte{bytes.Join(bodies, []byte("\n"))}
			load.Lines = segments
		}
		readers.Go(func() { new(rig.Measurement).Drive(b.server, load) })
	}
	readers.Wait()
	time.Sleep(settle)
	after := b.server.Usage()
	return (after.Server + after.PostgreSQL - before.Server - before.PostgreSQL) / time.Duration(concurrentStreams*segments)
}

// startStream has the first segment of a new stream accepted, and returns the requests for the rest.
func (b *bench) startStream(ancestors, segments int) (bodies [][]byte) {
	parent, _ := b.deployers.Chain(workload.Shape{Receipts: ancestors})
	signer := b.deployers[slices.IndexFunc(b.deployers, func(s *attest.Signer) bool { return s.KeyID() == parent.Leaf().KeyID })]
	var first api.Verdict
	stream := signer.Stream(context.Background(), attest.Statement{System: "writer", Parent: parent}, func(segment *attest.Chain, output []byte) error {
		request := api.Request{Output: new(string(output)), Expect: &api.Expect{BindingScope: new(receipt.PerNTokens)}}
		if !first.Accepted {
			var answer bytes.Buffer
			request.Bundle = segment.Bundle()
			must.Do(b.server.Call("POST", "/verify", &request, &answer))
			return json.Unmarshal(answer.Bytes(), &first)
		}
		request.Bundle = &receipt.Bundle{Chain: receipt.Chain{segment.Leaf()}}
		request.Ancestors = &api.Ancestors{VerdictID: first.ID, Count: ancestors}
		bodies = append(bodies, must.Get(json.Marshal(&request)))
		return nil
	})
	stream.SetGatherTime(0)
	for i := range segments {
		must.Get(fmt.Fprintf(stream, "token %d of the answer, ", i))
	}
	must.Do(stream.Close())
	return bodies
}
