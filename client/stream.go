package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// ErrTruncated reports a stream that ended before its final segment.
var ErrTruncated = errors.New("the stream ended before its final segment")

// Reader reads a stream, and releases the bytes of each segment only after the service has
// accepted it. It returns [io.EOF] only after the final segment. After any other error it
// releases nothing more.
type Reader struct {
	ctx      context.Context
	verifier *Sequence
	policy   Policy
	lines    *textfile.LineReader

	bundle   *receipt.Bundle  // of the last segment that was accepted
	last     *receipt.Receipt // its leaf
	accept   *Accept
	released []byte
	err      error
}

// NewReader returns a Reader of one session, starting at its first segment. The source
// must have one line for each segment, in the format that [ParseStreamLine] reads and
// attest.NDJSON writes.
//
// The service rejects a segment unless the consumer expects its binding scope. A Reader
// reassembles the whole session, so if the policy names no scope, it expects the one that
// each segment has.
func (c *Client) NewReader(ctx context.Context, source io.Reader, policy Policy) *Reader {
	return &Reader{ctx: ctx, verifier: c.NewSequence(), policy: policy, lines: textfile.NewLineReader(source, policy.maxBytes())}
}

// Accept returns the verdict on the last segment that was accepted, or nil before the first.
func (r *Reader) Accept() *Accept { return r.accept }

// Read implements [io.Reader]. It returns an error that wraps a [*Rejection] if a segment
// is rejected, and [ErrTruncated] if the source ends before the final segment.
func (r *Reader) Read(p []byte) (int, error) {
	for len(r.released) == 0 && r.err == nil && len(p) > 0 {
		if err := r.advance(); err != nil {
			r.err = neverEOF(err)
		} else if r.last.Segment.Final {
			r.err = io.EOF
		}
	}
	if len(r.released) == 0 {
		return 0, r.err
	}
	n := copy(p, r.released)
	r.released = r.released[n:]
	return n, nil
}

// neverEOF removes the EOF of a broken connection from an error's chain, because a caller
// could mistake it for the end of the stream.
func neverEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New(err.Error())
	}
	return err
}

func (r *Reader) advance() error {
	line, err := r.lines.Next()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrTruncated
	}
	if err == nil {
		err = r.release(line)
	}
	if err != nil {
		return fmt.Errorf("segment %d: %w", r.nextIndex(), err)
	}
	return nil
}

func (r *Reader) release(line []byte) error {
	message, err := ParseStreamLine(line, r.bundle)
	if err != nil {
		return err
	}
	leaf := message.Bundle.Chain.Leaf()
	if err := r.checkNext(leaf); err != nil {
		return err
	}
	request := r.policy.Request(message)
	if request.Expect.BindingScope == nil {
		request.Expect.BindingScope = new(leaf.BindingScope)
	}
	accept, err := r.verifier.Verify(r.ctx, request)
	if err != nil {
		return err
	}
	r.bundle = message.Bundle
	r.last = leaf
	r.accept = accept
	r.released = message.Output
	return nil
}

func (r *Reader) nextIndex() int64 {
	if r.last == nil {
		return 0
	}
	return r.last.Segment.Index + 1
}

// checkNext fails unless leaf is the next segment of this Reader's session. The service
// cannot check that, because it accepts the next segment of any session that this consumer
// has open.
func (r *Reader) checkNext(leaf *receipt.Receipt) error {
	switch segment := leaf.Segment; {
	case leaf.Err() != nil:
		return fmt.Errorf("the receipt is malformed: %w", leaf.Err())
	case segment == nil:
		return errors.New("the receipt is not a segment of a stream")
	case segment.Index != r.nextIndex():
		return fmt.Errorf("segment %d arrived instead", segment.Index)
	case r.last != nil && (sessionOf(leaf) != sessionOf(r.last) || segment.Prev == nil || *segment.Prev != r.last.ID):
		return errors.New("it belongs to another stream")
	}
	return nil
}

func sessionOf(r *receipt.Receipt) [4]string {
	return [...]string{r.Deployer, r.SystemID, r.Context.TenantID, r.Segment.SessionID}
}
