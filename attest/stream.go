package attest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/verifierd/verifierd/receipt"
)

// MaxSegmentBytes is the most output that a [Stream] puts in one segment, since
// a consumer must hold a segment until it is accepted.
const MaxSegmentBytes = 1 << 20

// Segment places a statement in a stream.
type Segment struct {
	// SessionID names the stream. The default is that of After, or else random.
	SessionID string
	// After is the segment before, or nil for the first. Segments are siblings,
	// so it also supplies the statement's Parent, Event and Design.
	After *Chain
	// Final marks the last segment.
	Final bool
}

func (s *Segment) member() *receipt.Segment {
	switch {
	case s == nil:
		return nil
	case s.After == nil:
		return &receipt.Segment{SessionID: cmp.Or(s.SessionID, rand.Text()), Final: s.Final}
	}
	before := s.After.leaf
	return &receipt.Segment{SessionID: before.Segment.SessionID, Index: before.Segment.Index + 1, Prev: &before.ID, Final: s.Final}
}

// continueStream makes the statement a sibling of the segment before, if it has one.
func (st *Statement) continueStream(deployer string) error {
	if st.Segment == nil || st.Segment.After == nil {
		return nil
	}
	after := st.Segment.After
	before := after.leaf
	switch {
	case before == nil || before.Segment == nil:
		return errors.New("the receipt to continue from is not a segment")
	case before.Segment.Final:
		return errors.New("the stream has had its final segment")
	case st.Parent == nil:
		st.Parent = after.parent
	case st.Parent.leaf == nil || st.Parent.Len() != after.parent.Len() || !after.contains(st.Parent):
		return errors.New("all segments of a stream must have one parent")
	}
	// Without its event, the rest of a prompt or a tool's result would pass for an answer.
	if st.Event = cmp.Or(st.Event, before.Event); st.Event != nil && (before.Event == nil || st.Event.Type != before.Event.Type) {
		return errors.New("all segments of a stream must have one type of event, or none")
	}
	st.inherit(before)
	// Siblings share a parent, so an edge that needed consent once needs it each time.
	st.Design = cmp.Or(st.Design, before.ChainProof.Design)
	if deployer != before.Deployer || st.System != before.SystemID || st.Instance != before.InstanceID ||
		st.Context.TenantID != before.Context.TenantID || st.Segment.SessionID != "" && st.Segment.SessionID != before.Segment.SessionID {
		return errors.New("all segments of a stream must have one deployer, system, instance, tenant and session")
	}
	return nil
}

// EmitFunc hands on one segment and its bytes, which it must not keep.
type EmitFunc func(segment *Chain, output []byte) error

// Stream is a writer that attests each Write as a segment. For fewer and larger
// segments, put a [bufio.Writer] in front of it.
type Stream struct {
	sign func(Segment, []byte) (*Chain, error)
	emit EmitFunc

	mu   sync.Mutex
	next Segment
	err  error // why nothing more is emitted
}

var (
	errStreamClosed  = errors.New("the stream is closed")
	errStreamAborted = errors.New("the stream was aborted")
)

// Stream returns a stream whose segments all make this statement, each with its
// own output. Close says that the output is whole, so defer Abort and not Close.
// After an error, or once ctx is done, the stream emits nothing more.
func (s *Signer) Stream(ctx context.Context, statement Statement, emit EmitFunc) *Stream {
	stream := &Stream{emit: emit, sign: func(segment Segment, output []byte) (*Chain, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		st := statement
		st.Segment, st.Output = &segment, output
		return s.Sign(ctx, st)
	}}
	if statement.Segment != nil {
		stream.next = Segment{SessionID: statement.Segment.SessionID, After: statement.Segment.After}
	}
	if statement.Output != nil || statement.OutputHash != nil {
		stream.err = errors.New("a stream's output is what is written to it, and not in its statement")
	}
	return stream
}

// Write emits p at once, as one segment or, past [MaxSegmentBytes], as several.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n < len(p) {
		piece := p[n:min(len(p), n+MaxSegmentBytes)]
		if err := s.release(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, s.err
}

// Close emits an empty final segment, which tells consumers that they have it all.
func (s *Stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.err, errStreamClosed) {
		return nil
	}
	s.next.Final = true
	if err := s.release(nil); err != nil {
		return err
	}
	s.err = errStreamClosed
	return nil
}

// Abort ends the stream with no final segment. After Close it does nothing.
func (s *Stream) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = cmp.Or(s.err, errStreamAborted)
}

func (s *Stream) release(output []byte) error {
	if s.err != nil {
		return s.err
	}
	s.err = errStreamAborted // stands if emit panics, so that a deferred Close cannot cover the gap
	segment, err := s.sign(s.next, output)
	if err == nil {
		err = s.emit(segment, output)
	}
	s.next.After, s.err = segment, err
	return err
}

// NDJSON returns an [EmitFunc] that writes each segment to w as one line,
// {"bundle": {…}, "output_base64": "…"}, and flushes an [http.Flusher]. The line
// of a salted segment also has "output_salt", since it shows the bytes anyway.
func NDJSON(w io.Writer) EmitFunc {
	return func(segment *Chain, output []byte) error {
		bundle, err := segment.MarshalJSON()
		if err != nil {
			return err
		}
		line := fmt.Appendf(nil, `{"bundle":%s,"output_base64":"%s"`, bundle, base64.StdEncoding.EncodeToString(output))
		if salt := segment.OutputSalt(); salt != nil {
			line = fmt.Appendf(line, `,"output_salt":"%x"`, salt[:])
		}
		if _, err := w.Write(append(line, "}\n"...)); err != nil {
			return fmt.Errorf("write segment: %w", err)
		}
		if flusher, ok := w.(http.Flusher); ok {
			flusher.Flush()
		}
		return nil
	}
}
