package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/service/submission"
)

// A pacedBody fails once the sender falls below the least rate, whatever the body's size.
type pacedBody struct {
	io.ReadCloser
	w        http.ResponseWriter
	patience time.Duration
	due      int // the bytes that must yet arrive by the deadline
	ended    bool
}

func (p *pacedBody) Read(into []byte) (int, error) {
	// After the end, a deadline would fall on net/http's watch for a hang-up, and cancel the request.
	if p.due <= 0 && !p.ended {
		p.due = admission.ProgressChunk
		_ = http.NewResponseController(p.w).SetReadDeadline(time.Now().Add(p.patience)) // if the connection is gone, so says the read
	}
	n, err := p.ReadCloser.Read(into)
	p.due, p.ended = p.due-n, err != nil
	return n, err
}

func (c *call) pacedBody(limit int64) io.Reader {
	return http.MaxBytesReader(c.w, &pacedBody{ReadCloser: c.Body, w: c.w, patience: c.patience}, limit)
}

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// withBody passes a JSON body to use, which must not keep it, once there is room to parse it.
func (c *call) withBody(what string, limit int64, use func(body []byte) error) error {
	return c.withRawBody(what, limit, func(body []byte) error {
		if err := c.ticket.HoldWork(submission.Cost(body)); err != nil {
			return err
		}
		return use(body)
	})
}

func (c *call) withRawBody(what string, limit int64, use func(body []byte) error) error {
	switch {
	case c.ContentLength > limit:
		return submission.TooLarge(what, limit)
	case c.ContentLength == 0:
		return use(nil)
	case c.ContentLength < 0:
		body, err := submission.ReadAll(c.pacedBody(limit), func(size int64) error { return c.ticket.HoldBody(size, limit) })
		if err != nil {
			return bodyProblem(what, err)
		}
		c.ticket.TrimBody(int64(len(body)))
		return use(body)
	}
	if err := c.ticket.HoldBody(c.ContentLength, c.ContentLength); err != nil {
		return err
	}
	buf := bodies.Get().(*bytes.Buffer)
	defer func() {
		if buf.Reset(); buf.Cap() <= 2*admission.SmallBody {
			bodies.Put(buf)
		}
	}()
	buf.Grow(int(c.ContentLength) + bytes.MinRead)
	if _, err := buf.ReadFrom(c.pacedBody(limit)); err != nil {
		return bodyProblem(what, err)
	}
	return use(buf.Bytes())
}

// bodyProblem blames the caller for a body that could not be read.
func bodyProblem(what string, err error) error {
	if problem, ok := AsProblem(err); ok {
		return problem
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return submission.TooLarge(what, tooLarge.Limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return api.Problemf(http.StatusRequestTimeout, "the body arrived too slowly")
	}
	return badRequest("the body is malformed or was cut short: %.200v", err)
}
