package attest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/verifierd/verifierd/receipt"
)

// MaxSegmentBytes is the most output that a [Stream] puts in one segment. It is
// limited because a consumer must keep a segment in memory until it is accepted.
const MaxSegmentBytes = 1 << 20

// DefaultGatherTime is how long a [Stream] holds a small write while it waits for more.
const DefaultGatherTime = 200 * time.Millisecond

// gatherBytes is the amount of output that is worth a segment without further waiting.
const gatherBytes = 16 << 10

// EmitFunc sends one signed segment and its bytes to the consumer. It must not keep
// output after it returns. An error ends the stream.
//
// A stream makes one call at a time, but may make it from a timer's goroutine, at any
// moment until Close or Abort returns.
type EmitFunc func(segment *Chain, output []byte) error

// Stream is an [io.WriteCloser] that signs its output in segments. Each segment costs
// the consumer a verdict, so small writes are gathered into one: see
// [Stream.SetGatherTime]. It is safe for concurrent use.
type Stream struct {
	sign func(Segment, []byte) (*Chain, error)
	emit EmitFunc

	mu         sync.Mutex
	next       Segment
	err        error // why the stream has ended, or nil while it is open
	gatherTime time.Duration
	gathered   []byte      // output that is written but not yet signed
	timer      *time.Timer // emits gathered; nil when it is not running
}

var (
	errStreamClosed  = errors.New("the stream is closed")
	errStreamAborted = errors.New("the stream was aborted")
)

// Stream returns a stream that signs the statement once for each segment of the
// output that is written to it, and passes each segment to emit. The statement must have no
// Output of its own, and no Scope other than PerNTokens. After an error, or once ctx
// is done, the stream emits nothing more.
//
// Close tells consumers that the output is complete, so call it only on success.
// Defer Abort instead.
func (s *Signer) Stream(ctx context.Context, statement Statement, emit EmitFunc) *Stream {
	stream := &Stream{emit: emit, gatherTime: DefaultGatherTime, sign: func(segment Segment, output []byte) (*Chain, error) {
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
	// Any other scope would claim that each piece is a whole turn or tool call.
	if statement.Scope != "" && statement.Scope != receipt.PerNTokens {
		stream.err = fmt.Errorf("a stream's scope must be per_n_tokens, not %.64q", statement.Scope)
	}
	return stream
}

// SetGatherTime sets how long later writes may wait to share a segment with the writes
// that follow them. The default is [DefaultGatherTime]. Gathering never splits a UTF-8
// character, so the first bytes of one wait for the rest, or for Close.
//
// Zero turns gathering off. Each Write is then signed and emitted as it is, before it
// returns.
func (s *Stream) SetGatherTime(limit time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gatherTime = limit
}

// Write adds p to the output. If gathered output later fails to be signed or emitted,
// the next Write or Close returns that error.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n < len(p) && s.err == nil {
		taken := min(len(p)-n, MaxSegmentBytes-len(s.gathered))
		s.gathered = append(s.gathered, p[n:n+taken]...)
		switch {
		case s.gatherTime <= 0 && n+taken == len(p):
			err = s.emitGathered(len(s.gathered))
		case len(s.gathered) >= gatherBytes:
			err = s.emitGathered(wholeCharacters(s.gathered))
		case s.timer == nil:
			s.startTimer()
		}
		if err != nil {
			return n, err
		}
		n += taken
	}
	return n, s.err
}

// Close emits the final segment, which holds any gathered output and tells consumers
// that the output is complete. If the stream has failed or was aborted, it emits nothing
// and returns that error.
func (s *Stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.err, errStreamClosed) {
		return nil
	}
	s.stopTimer()
	s.next.Final = true
	if err := s.signAndEmit(s.gathered); err != nil {
		return err
	}
	s.err = errStreamClosed
	return nil
}

// Abort ends the stream without a final segment, so that consumers can tell that the
// output is incomplete. It discards gathered output. After Close it does nothing.
func (s *Stream) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopTimer()
	s.err = cmp.Or(s.err, errStreamAborted)
}

// startTimer arranges for the gathered output to be emitted even if the producer pauses.
// The caller must hold s.mu.
func (s *Stream) startTimer() {
	var timer *time.Timer
	timer = time.AfterFunc(s.gatherTime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.timer != timer {
			return // It was stopped while this function waited for the lock.
		}
		// The producer cannot recover a panic on this goroutine, so one would end the process.
		defer func() {
			if cause := recover(); cause != nil {
				s.err = fmt.Errorf("panic while emitting a segment: %v", cause)
			}
		}()
		_ = s.emitGathered(wholeCharacters(s.gathered)) // s.err keeps the error for the next call.
	})
	s.timer = timer
}

func (s *Stream) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// emitGathered emits the first length bytes of the gathered output as one segment.
func (s *Stream) emitGathered(length int) error {
	s.stopTimer()
	if length == 0 {
		return nil
	}
	if err := s.signAndEmit(s.gathered[:length]); err != nil {
		return err
	}
	s.gathered = append(s.gathered[:0], s.gathered[length:]...)
	return nil
}

// wholeCharacters returns the length of output without an unfinished UTF-8 character at
// its end.
func wholeCharacters(output []byte) int {
	for start := max(0, len(output)-utf8.UTFMax+1); start < len(output); start++ {
		if !utf8.FullRune(output[start:]) {
			return start
		}
	}
	return len(output)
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
