package client_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// segments returns the requests for a stream under two ancestors, each of about padding bytes.
func (w *world) segments(count, padding int) (requests []api.Request, lines *bytes.Buffer) {
	var parent *attest.Chain
	for range 2 {
		attributes := fmt.Appendf(nil, `{"padding":"%*s"}`, padding, "")
		parent = must.Get(w.acme.Sign(w.t.Context(), attest.Statement{System: "planner", Output: []byte("plan"), Parent: parent, Attributes: attributes}))
	}
	lines = new(bytes.Buffer)
	emit := attest.NDJSON(lines)
	stream := w.acme.Stream(w.t.Context(), attest.Statement{System: "writer", Parent: parent}, func(segment *attest.Chain, output []byte) error {
		request := client.NewRequest(segment.Bundle(), output)
		request.Expect = &api.Expect{BindingScope: new(receipt.PerNTokens)}
		requests = append(requests, request)
		return emit(segment, output)
	})
	stream.SetGatherTime(0)
	for range count - 1 {
		must.Get(io.WriteString(stream, "x"))
	}
	must.Do(stream.Close())
	return requests, lines
}

// countingNames returns a client, and the count of its requests and lines that named ancestors.
// The names in the first forgotten calls that have any are changed to one that nobody knows.
func (w *world) countingNames(forgotten int64) (*client.Client, *atomic.Int64) {
	var names, calls atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		body, name := must.Get(io.ReadAll(r.Body)), []byte(`"verdict_id":"0`)
		count := bytes.Count(body, name)
		names.Add(int64(count))
		if count > 0 && calls.Add(1) <= forgotten {
			body = bytes.ReplaceAll(body, name, []byte(`"verdict_id":"1`))
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		w.server.Handler.ServeHTTP(to, r)
	}))
	w.t.Cleanup(proxy.Close)
	return w.clientAt(proxy.URL), &names
}

func TestReaderNamesAncestorsAndResendsThoseThatAreUnknown(t *testing.T) {
	w := newWorld(t)
	for forgotten := range int64(3) {
		c, names := w.countingNames(forgotten)
		_, lines := w.segments(5, 1)
		reader := c.NewReader(t.Context(), lines, client.Policy{})
		text, err := io.ReadAll(reader)
		if err != nil || string(text) != "xxxx" || names.Load() != 4 {
			t.Fatalf("read %q with %d names: %v", text, names.Load(), err)
		}
		accept := reader.Accept()
		stored := must.Get(w.Verdict(t.Context(), accept.ID))
		if fmt.Sprint(accept.Chain) != fmt.Sprint(stored.Chain) || accept.OmittedLinks != 0 {
			t.Errorf("got %+v, but the service stored %+v", accept.Verdict, stored.Verdict)
		}
	}
}

func TestSequenceNamesOnlyTheAncestorsThatWereAccepted(t *testing.T) {
	w := newWorld(t)
	c, names := w.countingNames(0)
	sequence := c.NewSequence()
	requests, _ := w.segments(3, 1)
	must.Get(sequence.Verify(t.Context(), requests[0]))

	// The parent keeps its id, which does not cover its signature.
	forged, parent := requests[1], requests[1].Bundle.Chain[1]
	forged.Bundle = &receipt.Bundle{Chain: receipt.Chain{forged.Bundle.Chain[0], parent.Seal(parent.KeyID, receipt.Signature{}), forged.Bundle.Chain[2]}}
	if _, err := sequence.Verify(t.Context(), forged); reasonOf(err) != api.SignatureInvalid {
		t.Errorf("a forged parent gave %v", err)
	}
	// A repeated accept may have been given on another bundle.
	requests[1].IdempotencyKey = new("job")
	must.Get(w.Verify(t.Context(), requests[1]))
	sequence = c.NewSequence()
	must.Get(sequence.Verify(t.Context(), requests[1]))
	must.Get(sequence.Verify(t.Context(), requests[2]))
	if names.Load() != 0 {
		t.Errorf("%d requests named ancestors", names.Load())
	}
}

func TestBatchNamesAncestorsAndResendsThoseThatAreUnknown(t *testing.T) {
	w := newWorld(t)
	for forgotten := range int64(2) {
		c, names := w.countingNames(forgotten)
		requests, _ := w.segments(90, 60_000) // About 70 fill the first part.
		var indexes []string
		for accept, err := range c.VerifyBatch(t.Context(), requests) {
			if err != nil || accept.Repeated || len(accept.Chain) != 3 {
				t.Fatalf("got %+v and %v", accept, err)
			}
			indexes = append(indexes, fmt.Sprint(accept.Segment.Index))
		}
		if len(indexes) != len(requests) || names.Load() == 0 {
			t.Errorf("%d lines named ancestors, and the accepts were of %s", names.Load(), strings.Join(indexes, " "))
		}
	}
}
