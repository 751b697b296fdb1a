package attest_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/receipt"
)

// consume accepts each line in turn, and returns the bytes and whether they were final.
func consume(t fataler, ndjson []byte) (output []byte, final bool) {
	consumer := newConsumer()
	var bundle *receipt.Bundle
	for text := range bytes.Lines(ndjson) {
		line, err := client.ParseStreamLine(text, bundle)
		if err != nil {
			t.Fatalf("%v", err)
		}
		bundle = line.Bundle
		if err := consumer.Accept(must(attest.Resume(bundle)), string(line.Output)); err != nil || len(line.Output) > attest.MaxSegmentBytes {
			t.Fatalf("a segment of %d bytes: %v", len(line.Output), err)
		}
		output = append(output, line.Output...)
		final = bundle.Chain.Leaf().Segment.Final
	}
	return output, final
}

func TestAnyStreamIsAccepted(t *testing.T) {
	indented := jsontext.Value(must(must(acme.Sign(ctx, attest.Statement{System: "planner", MaxChildren: new(int64(1))})).MarshalJSON()))
	if err := indented.Indent(); err != nil {
		t.Fatal(err)
	}
	parents := []*attest.Chain{nil, must(attest.ParseChain(indented))}
	rapid.Check(t, func(t *rapid.T) {
		var wire bytes.Buffer
		st := attest.Statement{System: "writer", Parent: rapid.SampledFrom(parents).Draw(t, "parent"), Design: rapid.SampledFrom(designs).Draw(t, "design")}
		stream := acme.Stream(ctx, st, attest.NDJSON(&wire))
		whole := rapid.Bool().Draw(t, "whole")
		stream.SetGatherTime(0)
		if whole {
			stream.SetGatherTime(rapid.SampledFrom([]time.Duration{0, time.Microsecond, time.Hour}).Draw(t, "gather"))
		}
		pieces := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 0, 4).Draw(t, "pieces")
		for _, piece := range pieces {
			must(stream.Write(piece))
		}
		if !whole {
			stream.Abort()
		}
		if err := stream.Close(); (err == nil) != whole {
			t.Fatalf("Close: %v", err)
		}
		if output, final := consume(t, wire.Bytes()); !bytes.Equal(output, bytes.Join(pieces, nil)) || final != whole {
			t.Fatalf("got %q, final %t", output, final)
		}
	})
}

func TestTurnStreamsALargeAnswer(t *testing.T) {
	turn, wire := beginTurn(), httptest.NewRecorder()
	must(must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: allow})).Result(ctx, 200, attest.Statement{}))
	stream := must(turn.Stream(ctx, attest.Statement{}, attest.NDJSON(wire)))
	answer := bytes.Repeat([]byte("x"), attest.MaxSegmentBytes+1)
	if n := must(stream.Write(answer)); n != len(answer) || !wire.Flushed {
		t.Errorf("wrote %d bytes, flushed %t", n, wire.Flushed)
	}
	if err := errors.Join(stream.Close(), stream.Close()); err != nil {
		t.Fatal(err)
	}
	if output, final := consume(t, wire.Body.Bytes()); !bytes.Equal(output, answer) || !final {
		t.Errorf("got %d bytes, final %t", len(output), final)
	}
	wantError(t, errorOf(stream.Write(answer)), "closed")
	wantError(t, errorOf(turn.Output(ctx, attest.Statement{})), "has had its output")
}

func TestFailedStreamIsNeverFinal(t *testing.T) {
	for name, fail := range map[string]func(cancel func()) error{
		"an error":       func(func()) error { return io.ErrClosedPipe },
		"a panic":        func(func()) error { panic("lost") },
		"a cancellation": func(cancel func()) error { cancel(); return nil },
	} {
		ctx, cancel := context.WithCancel(ctx)
		emitted := 0
		stream := acme.Stream(ctx, attest.Statement{System: "writer"}, func(*attest.Chain, []byte) error {
			emitted++
			return fail(cancel)
		})
		stream.SetGatherTime(0)
		func() {
			defer func() { _ = recover() }()
			_, _ = stream.Write([]byte("half"))
		}()
		if err := stream.Close(); err == nil || emitted != 1 {
			t.Errorf("after %s, Close returned %v, and %d segments went out", name, err, emitted)
		}
		cancel()
	}
}

func TestSegmentsStayInTheirStream(t *testing.T) {
	root := under(nil, acme)
	first := must(acme.Sign(ctx, attest.Statement{System: "writer", Parent: root, Segment: &attest.Segment{}}))
	next := &attest.Segment{After: viaJSON(first)}
	last := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: first, Final: true}}))
	for want, st := range map[string]attest.Statement{
		"not a segment":     {Segment: &attest.Segment{After: root}},
		"final segment":     {Segment: &attest.Segment{After: last}},
		"one parent":        {Segment: next, Parent: first},
		"have one parent":   {Segment: next, Parent: under(nil, acme)},
		"instance":          {Segment: next, Instance: "other"},
		"tenant":            {Segment: next, Context: receipt.Context{TenantID: "other"}},
		"session":           {Segment: &attest.Segment{After: first, SessionID: "other"}},
		"one type of event": {Segment: next, Event: &receipt.Event{Type: receipt.EventInput}},
	} {
		wantError(t, errorOf(acme.Sign(ctx, st)), want)
	}
	wantError(t, errorOf(globex.Sign(ctx, attest.Statement{Segment: next})), "one deployer")
}

func TestRestOfAStreamedPromptIsNoAnswer(t *testing.T) {
	first := must(acme.Sign(ctx, attest.Statement{System: "agent", Event: &receipt.Event{Type: receipt.EventInput}, Segment: &attest.Segment{}}))
	second := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: first}}))
	wantError(t, newConsumer().Accept(second, ""), "expectation_failed")
}

func TestAPieceOfAStreamIsNeverSignedAsAWholeOutput(t *testing.T) {
	var wire bytes.Buffer
	stream := acme.Stream(ctx, attest.Statement{System: "agent", Scope: receipt.PerTurn}, attest.NDJSON(&wire))
	wantError(t, errorOf(stream.Write([]byte("Do not "))), "must be per_n_tokens")
	if wire.Len() > 0 {
		t.Errorf("the stream emitted %s", &wire)
	}

	segment := func(after *attest.Chain, scope receipt.Scope) (*attest.Chain, error) {
		return acme.Sign(ctx, attest.Statement{System: "agent", Scope: scope, Segment: &attest.Segment{After: after}})
	}
	piece := must(segment(nil, ""))
	wantError(t, errorOf(segment(piece, receipt.PerTurn)), "all segments or none")
	turnOfSession := must(segment(nil, receipt.PerTurn))
	wantError(t, errorOf(segment(turnOfSession, "")), "all segments or none")
	if !must(segment(turnOfSession, receipt.PerTurn)).Leaf().IsPiece() {
		t.Error("the second turn of a session would pass for a whole output")
	}
}

func TestAHundredSmallChunksFitIn150KB(t *testing.T) {
	turn := beginTurn()
	for range 5 {
		must(must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: allow})).Result(ctx, 200, attest.Statement{}))
	}
	var wire bytes.Buffer
	stream := must(turn.Stream(ctx, attest.Statement{}, attest.NDJSON(&wire)))
	stream.SetGatherTime(0)
	for range 100 {
		must(io.WriteString(stream, "word"))
	}
	if err := stream.Close(); err != nil {
		t.Fatal(err)
	}
	lines := bytes.Count(wire.Bytes(), []byte("\n"))
	t.Logf("%d lines, %d bytes", lines, wire.Len())
	if output, final := consume(t, wire.Bytes()); len(output) != 400 || !final || lines != 101 || wire.Len() > 150_000 {
		t.Errorf("got %d bytes of output, final %t", len(output), final)
	}
}

func TestALineHasABundleWheneverAReaderCouldNotRebuildIt(t *testing.T) {
	first := must(acme.Sign(ctx, attest.Statement{System: "writer", Segment: &attest.Segment{}}))
	second := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: first}}))
	joining := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: second}, Joins: []*attest.Chain{under(nil, globex)}}))
	last := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: joining, Final: true}}))
	var wire bytes.Buffer
	emit := attest.NDJSON(&wire)
	var bundle *receipt.Bundle
	for i, chain := range []*attest.Chain{first, second, joining, last, under(nil, acme), second} {
		wire.Reset()
		if err := emit(chain, nil); err != nil {
			t.Fatal(err)
		}
		bundle = must(client.ParseStreamLine(wire.Bytes(), bundle)).Bundle
		compact := bytes.HasPrefix(wire.Bytes(), []byte(`{"receipt":`))
		if !bytes.Equal(bundle.AppendJSON(nil), must(chain.MarshalJSON())) || compact != (i == 1) {
			t.Errorf("line %d is %s", i, &wire)
		}
	}
}
