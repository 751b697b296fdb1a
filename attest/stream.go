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

// MaxSegmentBytes is the most output that a [Stream] puts in one segment. It is
// limited because a consumer must keep a segment in memory until it is accepted.
const MaxSegmentBytes = 1 << 20

// Segment gives a statement's position in a stream.
type Segment struct {
	// SessionID identifies the stream. The default is the session id of After, or a
	// random id for the first segment.
	SessionID string
	// After is the previous segment, or nil for the first. All segments of a stream have
	// the same parent, so After also supplies the defaults for the statement's Parent,
	// Event and Design.
	After *Chain
	// Final marks the last segment.
	Final bool
}

// member returns the payload's segment member, or nil for a nil Segment.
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

// continueStream fills in the statement's defaults from the previous segment, if it
// has one. It returns an error if the two cannot belong to one stream.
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
	// Every segment carries the event. Without it, the later segments of a prompt or a
	// tool result would look like an agent's answer.
	st.Event = cmp.Or(st.Event, before.Event)
	if st.Event != nil && (before.Event == nil || st.Event.Type != before.Event.Type) {
		return errors.New("all segments of a stream must have one type of event, or none")
	}
	// A verifier takes a segment of any other scope for a whole output, so one
	// such segment among the pieces of a stream would pass for the whole answer.
	scope := cmp.Or(st.Scope, st.defaultScope())
	if (scope == receipt.PerNTokens) != (before.BindingScope == receipt.PerNTokens) {
		return fmt.Errorf("this segment's binding_scope is %.64q, but the one before has %q: either all segments or none must be per_n_tokens", scope, before.BindingScope)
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

// EmitFunc sends one signed segment and its bytes to the consumer. It must not keep
// output after it returns. An error ends the stream.
type EmitFunc func(segment *Chain, output []byte) error

// Stream is an [io.WriteCloser] that signs each Write as a segment. For fewer and
// larger segments, wrap it in a [bufio.Writer]. It is safe for concurrent use.
type Stream struct {
	sign func(Segment, []byte) (*Chain, error)
	emit EmitFunc

	mu   sync.Mutex
	next Segment
	err  error // why the stream has ended, or nil while it is open
}

var (
	errStreamClosed  = errors.New("the stream is closed")
	errStreamAborted = errors.New("the stream was aborted")
)

// Stream returns a stream that signs the statement once for each piece of output
// that is written to it, and passes each segment to emit. The statement must have no
// Output of its own, and no Scope other than PerNTokens. After an error, or once ctx
// is done, the stream emits nothing more.
//
// Close tells consumers that the output is complete, so call it only on success.
// Defer Abort instead.
func (s *Signer) Stream(ctx context.Context, statement Statement, emit EmitFunc) *Stream {
	stream := &Stream{emit: emit, sign: func(segment Segment, output []byte) (*Chain, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		st := statement
		st.Segment = &segment
		st.Output = output
		return s.Sign(ctx, st)
	}}
	if statement.Segment != nil {
		stream.next = Segment{SessionID: statement.Segment.SessionID, After: statement.Segment.After}
	}
	if statement.Output != nil || statement.OutputHash != nil {
		stream.err = errors.New("a stream's output is what is written to it, and not in its statement")
	}
	// Under any other scope, a verifier would accept each piece as a whole output.
	if statement.Scope != "" && statement.Scope != receipt.PerNTokens {
		stream.err = fmt.Errorf("a stream's scope must be per_n_tokens, not %.64q", statement.Scope)
	}
	return stream
}

// Write signs and emits p before it returns. It uses several segments if p is longer
// than [MaxSegmentBytes], and none if p is empty.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n < len(p) {
		piece := p[n:min(len(p), n+MaxSegmentBytes)]
		if err := s.signAndEmit(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, s.err
}

// Close emits an empty final segment, which tells consumers that the output is
// complete. If the stream has failed or was aborted, it emits nothing and returns
// that error.
func (s *Stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.err, errStreamClosed) {
		return nil
	}
	s.next.Final = true
	if err := s.signAndEmit(nil); err != nil {
		return err
	}
	s.err = errStreamClosed
	return nil
}

// Abort ends the stream without a final segment, so that consumers can tell that the
// output is incomplete. After Close it does nothing.
func (s *Stream) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = cmp.Or(s.err, errStreamAborted)
}

func (s *Stream) signAndEmit(output []byte) error {
	if s.err != nil {
		return s.err
	}
	// If emit panics, this error remains. A deferred Close then cannot mark a stream
	// as complete when a segment is missing.
	s.err = errStreamAborted
	segment, err := s.sign(s.next, output)
	if err != nil {
		s.err = err
		return err
	}
	s.next.After = segment
	s.err = s.emit(segment, output)
	return s.err
}

// NDJSON returns an [EmitFunc] that writes each segment to w as one line, {"bundle":
// {…}, "output_base64": "…"}. If w is an [http.Flusher], it flushes after each line.
// The line of a salted segment also has "output_salt", which reveals nothing more,
// because the line contains the bytes themselves.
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
