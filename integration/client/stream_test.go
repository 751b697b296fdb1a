package client_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// stream returns a line for each piece, and one for the final segment.
func (w *world) stream(pieces ...string) []string {
	var lines bytes.Buffer
	stream := w.acme.Stream(w.t.Context(), attest.Statement{System: "writer"}, attest.NDJSON(&lines))
	stream.SetGatherTime(0)
	for _, piece := range pieces {
		must.Get(io.WriteString(stream, piece))
	}
	must.Do(stream.Close())
	return slices.Collect(strings.Lines(lines.String()))
}

func (w *world) read(policy client.Policy, lines ...string) (string, error) {
	text, err := io.ReadAll(w.NewReader(w.t.Context(), strings.NewReader(strings.Join(lines, "")), policy))
	return string(text), err
}

func TestReaderIsAReader(t *testing.T) {
	w := newWorld(t)
	source := strings.TrimSpace(strings.Join(w.stream("High tide ", "\xff\x00", "at six."), "\r\n"))
	reader := w.NewReader(t.Context(), iotest.HalfReader(strings.NewReader(source)), client.Policy{Retain: true})
	if err := iotest.TestReader(reader, []byte("High tide \xff\x00at six.")); err != nil || !reader.Accept().Segment.Final {
		t.Errorf("got %v and %+v", err, reader.Accept())
	}
}

func TestReaderReleasesOnlyTheHonestPrefix(t *testing.T) {
	w := newWorld(t)
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(rapid.StringN(1, 4, -1), 1, 3).Draw(t, "pieces")
		lines := w.stream(pieces...)
		at := rapid.IntRange(0, len(pieces)-1).Draw(t, "at")
		switch rapid.SampledFrom([]string{"drop", "swap", "repeat", "cut", "transplant", "alter"}).Draw(t, "change") {
		case "drop":
			lines = slices.Delete(lines, at, at+1)
		case "swap":
			lines[at], lines[at+1] = lines[at+1], lines[at]
		case "repeat":
			lines, at = slices.Insert(lines, at, lines[at]), at+1
		case "cut":
			at++
			lines = append(lines[:at], lines[at][:rapid.IntRange(0, len(lines[at])-2).Draw(t, "bytes")])
		case "transplant": // of a session in which the service awaits just that segment
			other := w.stream(pieces...)
			at++
			_, _ = w.read(client.Policy{}, other[:at]...)
			lines = append(lines[:at], other[at:]...)
		case "alter":
			lines[at] = strings.Replace(lines[at], `"output_base64":"`, `"output_base64":"AAAA`, 1)
		}
		if text, err := w.read(client.Policy{}, lines...); err == nil || text != strings.Join(pieces[:at], "") {
			t.Fatalf("released %q with the error %v", text, err)
		}
	})
}

func TestReaderReadsASessionOfWholeTurns(t *testing.T) {
	w := newWorld(t)
	session := func() string {
		var lines bytes.Buffer
		emit := attest.NDJSON(&lines)
		var last *attest.Chain
		for i, turn := range []string{"Hello. ", "Goodbye."} {
			segment := &attest.Segment{After: last, Final: i == 1}
			last = must.Get(w.acme.Sign(t.Context(), attest.Statement{System: "writer", Scope: receipt.PerTurn, Output: []byte(turn), Segment: segment}))
			must.Do(emit(last, []byte(turn)))
		}
		return lines.String()
	}
	if text, err := w.read(client.Policy{}, session()); err != nil || text != "Hello. Goodbye." {
		t.Errorf("got %q, %v", text, err)
	}
	onlyPieces := client.Policy{Expect: api.Expect{BindingScope: new(receipt.PerNTokens)}}
	if text, err := w.read(onlyPieces, session()); text != "" || reasonOf(err) != api.ExpectationFailed {
		t.Errorf("a policy that wants pieces gave %q, %v", text, err)
	}
}

func TestReaderReadsCompactLinesWholeBundlesAndAMixture(t *testing.T) {
	w := newWorld(t)
	sign := func(system string) *attest.Chain {
		return must.Get(w.acme.Sign(t.Context(), attest.Statement{System: system}))
	}
	for _, wholeEvery := range []int64{1, 2, 100} {
		var lines bytes.Buffer
		compact := attest.NDJSON(&lines)
		statement := attest.Statement{System: "writer", Parent: sign("planner"), Joins: []*attest.Chain{sign("researcher")}}
		stream := w.acme.Stream(t.Context(), statement, func(segment *attest.Chain, output []byte) error {
			if segment.Leaf().Segment.Index%wholeEvery == 0 {
				compact = attest.NDJSON(&lines) // A new writer starts with a whole bundle.
			}
			return compact(segment, output)
		})
		stream.SetGatherTime(0)
		for _, piece := range []string{"a", "b", "c"} {
			must.Get(io.WriteString(stream, piece))
		}
		must.Do(stream.Close())
		if text, err := w.read(client.Policy{}, lines.String()); text != "abc" || err != nil {
			t.Errorf("with a bundle on every %d lines, got %q, %v", wholeEvery, text, err)
		}
	}
}

func TestReaderNamesWhatIsWrongWithACompactLine(t *testing.T) {
	w := newWorld(t)
	other := w.stream("x", "y")
	if text, err := w.read(client.Policy{}, other[1:]...); text != "" || err == nil || !strings.Contains(err.Error(), "needs the whole bundle") {
		t.Errorf("a first line without a bundle gave %q, %v", text, err)
	}
	for want, second := range map[string]string{
		"another stream":   other[1],
		"not both":         `{"receipt": {},` + other[0][1:],
		"malformed":        `{"receipt": {}, "output": ""}`,
		"needs bundle":     `{"receipt": null, "output": ""}`,
		"unknown member":   `{"expect": {},` + other[1][1:],
		"cut short":        other[1][:100],
		"before its final": "",
	} {
		if text, err := w.read(client.Policy{}, w.stream("a", "b")[0], second); text != "a" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q and %v, want an error with %q", text, err, want)
		}
	}
}

func TestReaderRefusals(t *testing.T) {
	w := newWorld(t)
	if _, err := w.read(client.Policy{}); !errors.Is(err, client.ErrTruncated) {
		t.Errorf("an empty stream gave %v", err)
	}
	if text, err := w.read(client.Policy{Expect: api.Expect{Deployer: new("globex")}}, w.stream("a")...); text != "" || reasonOf(err) != api.ExpectationFailed {
		t.Errorf("another deployer's stream gave %q, %v", text, err)
	}
	if text, err := w.read(client.Policy{MaxBytes: 100}, w.stream("a")...); text != "" || err == nil {
		t.Errorf("a long line gave %q, %v", text, err)
	}
	if text, err := w.read(client.Policy{Expect: api.Expect{BindingScope: new(receipt.PerTurn)}}, w.stream("a")...); text != "" || reasonOf(err) != api.ExpectationFailed {
		t.Errorf("a policy that wants whole turns gave %q, %v", text, err)
	}
	lines := w.stream("a", "b")
	if _, err := w.Verify(t.Context(), new(client.Policy).Request(must.Get(client.ParseMessage([]byte(lines[0]))))); reasonOf(err) != api.ExpectationFailed {
		t.Errorf("a piece outside a Reader gave %v", err)
	}
	_, _ = w.read(client.Policy{}, lines[0])
	if text, err := w.read(client.Policy{}, lines[1:]...); text != "" || err == nil {
		t.Errorf("a stream's tail gave %q, %v", text, err)
	}

	w.Client, _ = w.behind([]fault{loseAnswer}, client.WithAttempts(1))
	if text, err := w.read(client.Policy{}, w.stream("a")...); text != "" || err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a lost answer gave %q, %v", text, err)
	}
}

// BenchmarkStream reports what a segment costs in the first and the last tenth of a long
// stream. It reads them in turn from two streams, so that a busy machine slows both alike.
func BenchmarkStream(b *testing.B) {
	const segments, tenth = 10_000, 1000
	w := newWorld(b)
	open := func(length int) io.Reader {
		source := strings.Join(w.stream(slices.Repeat([]string{"x"}, length)...), "")
		return w.NewReader(b.Context(), strings.NewReader(source), client.Policy{})
	}
	read := func(reader io.Reader, count int64) time.Duration {
		start := time.Now()
		must.Get(io.CopyN(io.Discard, reader, count))
		return time.Since(start)
	}
	var first, last time.Duration
	for b.Loop() {
		young, old := open(tenth), open(segments)
		read(old, segments-tenth)
		for range tenth {
			first, last = first+read(young, 1), last+read(old, 1)
		}
	}
	b.ReportMetric(float64(first.Microseconds())/float64(b.N*tenth), "first-µs/segment")
	b.ReportMetric(float64(last.Microseconds())/float64(b.N*tenth), "last-µs/segment")
	b.ReportMetric(float64(last)/float64(first), "last/first")
}
