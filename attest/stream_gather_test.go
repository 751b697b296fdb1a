package attest_test

import (
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/verifierd/verifierd/attest"
)

// recordedStream returns a stream, and a function that lists the segments emitted so far.
func recordedStream() (*attest.Stream, func() []string) {
	var mu sync.Mutex
	var segments []string
	stream := acme.Stream(ctx, attest.Statement{System: "writer"}, func(_ *attest.Chain, output []byte) error {
		mu.Lock()
		defer mu.Unlock()
		segments = append(segments, string(output))
		return nil
	})
	return stream, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(segments)
	}
}

// pause moves synctest's fake clock on, and lets the timers that are due finish.
func pause(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func TestSmallWritesAreGatheredUntilTheTimerFires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, emitted := recordedStream()
		want := func(segments ...string) {
			t.Helper()
			if got := emitted(); !slices.Equal(got, segments) {
				t.Fatalf("got %q, want %q", got, segments)
			}
		}
		must(io.WriteString(stream, "It costs "))
		pause(attest.DefaultGatherTime / 2)
		must(io.WriteString(stream, "5 \xe2\x82"))
		want()
		pause(attest.DefaultGatherTime / 2)
		want("It costs 5 ")
		pause(time.Hour)
		want("It costs 5 ")
		must(io.WriteString(stream, "\xac"))
		pause(attest.DefaultGatherTime)
		must(io.WriteString(stream, ".\xe2"))
		if err := stream.Close(); err != nil {
			t.Fatal(err)
		}
		pause(time.Hour)
		want("It costs 5 ", "€", ".\xe2")
	})
}

func TestALargeWriteIsSplitBetweenCharacters(t *testing.T) {
	text := "a" + strings.Repeat("🌊", attest.MaxSegmentBytes/2)
	for _, gatherTime := range []time.Duration{0, time.Hour} {
		stream, emitted := recordedStream()
		stream.SetGatherTime(gatherTime)
		must(io.WriteString(stream, text))
		if err := stream.Close(); err != nil || strings.Join(emitted(), "") != text {
			t.Fatalf("the output changed, with the error %v", err)
		}
		for i, segment := range emitted() {
			if !utf8.ValidString(segment) || len(segment) > attest.MaxSegmentBytes {
				t.Errorf("segment %d, of %d bytes, is too long or splits a character", i, len(segment))
			}
		}
	}
}

func TestNothingIsEmittedAfterAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, emitted := recordedStream()
		must(io.WriteString(stream, "half"))
		stream.Abort()
		pause(time.Hour)
		if len(emitted()) > 0 {
			t.Errorf("got %q", emitted())
		}
	})
}

func TestAFailureOnTheTimerReachesTheProducer(t *testing.T) {
	for want, emit := range map[string]attest.EmitFunc{
		"closed pipe": func(*attest.Chain, []byte) error { return io.ErrClosedPipe },
		"lost":        func(*attest.Chain, []byte) error { panic("lost") },
	} {
		synctest.Test(t, func(t *testing.T) {
			stream := acme.Stream(ctx, attest.Statement{System: "writer"}, emit)
			must(io.WriteString(stream, "half"))
			pause(attest.DefaultGatherTime)
			wantError(t, errorOf(io.WriteString(stream, "more")), want)
			wantError(t, stream.Close(), want)
		})
	}
}
