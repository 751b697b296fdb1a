package access

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/problem"
	"github.com/verifierd/verifierd/internal/service/submission"
)

// A timedReader reads a body, and fails if any chunk of it takes longer than the timeout
// to arrive. That sets a minimum rate, whatever the body's size.
type timedReader struct {
	io.ReadCloser
	w       http.ResponseWriter
	timeout time.Duration
	due     int // the bytes that must yet arrive by the deadline
	ended   bool
}

func (t *timedReader) Read(into []byte) (int, error) {
	// After the body's end, a deadline would apply to the read with which net/http
	// watches for a disconnect, and would cancel the request.
	if t.due <= 0 && !t.ended {
		t.due = admission.ProgressChunk
		// If the connection is gone, the read below reports it.
		_ = http.NewResponseController(t.w).SetReadDeadline(time.Now().Add(t.timeout))
	}
	n, err := t.ReadCloser.Read(into)
	t.due -= n
	t.ended = err != nil
	return n, err
}

// TimedBody returns the body as a stream that fails after limit bytes, or if the sender is
// too slow. The caller reserves memory for what it keeps, and passes read errors to
// BodyError.
func (r *Request) TimedBody(limit int64) io.Reader {
	return http.MaxBytesReader(r.w, &timedReader{ReadCloser: r.Body, w: r.w, timeout: r.readTimeout}, limit)
}

var bufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// WithJSONBody is WithBody, and also reserves the working memory to parse the body as
// JSON.
func (r *Request) WithJSONBody(what string, limit int64, use func(body []byte) error) error {
	return r.WithBody(what, limit, func(body []byte) error {
		if err := r.Ticket.HoldWork(submission.Cost(body)); err != nil {
			return err
		}
		return use(body)
	})
}

// WithBody reserves memory for the body, reads it, and passes it to use, which must not
// keep the slice. A body of more than limit bytes is refused, with a message that calls it
// what.
func (r *Request) WithBody(what string, limit int64, use func(body []byte) error) error {
	switch {
	case r.ContentLength > limit:
		return submission.TooLarge(what, limit)
	case r.ContentLength == 0:
		return use(nil)
	case r.ContentLength < 0:
		body, err := submission.ReadAll(r.TimedBody(limit), func(size int64) error { return r.Ticket.HoldBody(size, limit) })
		if err != nil {
			return BodyError(what, err)
		}
		r.Ticket.TrimBody(int64(len(body)))
		return use(body)
	}
	if err := r.Ticket.HoldBody(r.ContentLength, r.ContentLength); err != nil {
		return err
	}
	buf := bufferPool.Get().(*bytes.Buffer)
	defer func() {
		buf.Reset()
		if buf.Cap() <= 2*admission.SmallBody {
			bufferPool.Put(buf)
		}
	}()
	buf.Grow(int(r.ContentLength) + bytes.MinRead)
	if _, err := buf.ReadFrom(r.TimedBody(limit)); err != nil {
		return BodyError(what, err)
	}
	return use(buf.Bytes())
}

// BodyError returns the error to report for a body that could not be read, which is the
// sender's fault unless the request was shed.
func BodyError(what string, err error) error {
	if _, ok := problem.Expected(err); ok {
		return err
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return submission.TooLarge(what, tooLarge.Limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return api.Problemf(http.StatusRequestTimeout, "the body arrived too slowly")
	}
	return errkind.Invalid.Errorf("the body is malformed or was cut short: %.200v", err)
}
