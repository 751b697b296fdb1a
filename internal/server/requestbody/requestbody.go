// Package requestbody reads the bodies of HTTP requests within limits. It decodes gzip,
// refuses a body that is too large or too slow, and charges an admission.Ticket for the
// decoded bytes as they arrive.
//
// Its errors are an *errkind.Error or an *api.Problem, and are meant for the sender.
package requestbody

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/admission"
)

// Limits are what one body must keep to.
type Limits struct {
	// What names the body in errors, as in "a request".
	What string
	// Bytes limits the body's size once it is decoded.
	Bytes int64
	// Timeout is how long each admission.ProgressChunk bytes may take to arrive.
	Timeout time.Duration
}

// A Body is the decoded body of a request.
type Body struct {
	io.Reader
	// MaxSize is the most that can be read: the declared length if the body has one and is
	// not compressed, and otherwise the limit.
	MaxSize int64
	// Compressed reports whether the body has a Content-Encoding.
	Compressed bool

	limits Limits
}

// Open returns a request's body as a stream. The caller reserves memory for what it
// keeps, and passes read errors to Explain.
func Open(w http.ResponseWriter, r *http.Request, limits Limits) (*Body, error) {
	body := &Body{MaxSize: limits.Bytes, limits: limits}
	var source io.ReadCloser = &timedReader{ReadCloser: r.Body, w: w, timeout: limits.Timeout, ended: r.ContentLength == 0}
	switch encoding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ", ")); {
	case r.ContentLength == 0:
		body.MaxSize = 0
	case encoding == "" || encoding == "identity":
		if r.ContentLength > limits.Bytes {
			return nil, body.tooLarge()
		}
		if r.ContentLength > 0 {
			body.MaxSize = r.ContentLength
		}
	case encoding == "gzip" || encoding == "x-gzip":
		body.Compressed = true
		// The compressed bytes need a limit too, since any number of them may decode to
		// nothing. It leaves room for data that compression makes larger.
		decoder, err := gzip.NewReader(http.MaxBytesReader(w, source, limits.Bytes+limits.Bytes/8))
		if err != nil {
			return nil, body.Explain(err)
		}
		source = decoder
	default:
		w.Header().Set("Accept-Encoding", "gzip")
		return nil, api.Problemf(http.StatusUnsupportedMediaType, "the Content-Encoding %.64q is not supported: use gzip, or none", encoding)
	}
	body.Reader = http.MaxBytesReader(w, source, limits.Bytes)
	return body, nil
}

var bufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Use reads the whole body and passes it to use, which must not keep the slice. It returns
// admission.ErrShed if there is no memory for the body, and otherwise use's error.
func (b *Body) Use(ticket *admission.Ticket, use func(body []byte) error) error {
	buffer := bufferPool.Get().(*bytes.Buffer)
	defer bufferPool.Put(buffer)

	// A large body is kept in pieces until it is whole, so that no memory is allocated for
	// bytes that have only been announced.
	var (
		pieces [][]byte
		size   int64
	)
	for {
		buffer.Reset()
		n, err := io.CopyN(buffer, b, admission.SmallBody)
		ended := err == io.EOF //nolint:errorlint // a wrapped EOF is a body that was cut short
		if err != nil && !ended {
			return b.Explain(err)
		}
		if ended && pieces == nil {
			return use(buffer.Bytes())
		}
		size += n
		if err := ticket.HoldBody(size, b.MaxSize); err != nil {
			return err
		}
		pieces = append(pieces, bytes.Clone(buffer.Bytes()))
		if ended {
			return use(bytes.Join(pieces, nil))
		}
	}
}

// Explain returns the error to report for a body that could not be read. An error that
// already has a kind is returned as it is, and any other is the sender's fault.
func (b *Body) Explain(err error) error {
	if _, ok := errkind.Of(err); ok {
		return err
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return b.tooLarge()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return api.Problemf(http.StatusRequestTimeout, "the body arrived too slowly")
	}
	if b.Compressed {
		return errkind.Invalid.Errorf("the body, whose Content-Encoding is gzip, is malformed or was cut short: %.200v", err)
	}
	return errkind.Invalid.Errorf("the body is malformed or was cut short: %.200v", err)
}

func (b *Body) tooLarge() error {
	size, unit := b.limits.Bytes>>20, "MiB"
	if size == 0 {
		size, unit = b.limits.Bytes>>10, "KiB"
	}
	if b.Compressed {
		unit += " once it is decompressed"
	}
	return errkind.TooLarge.Errorf("%s may be at most %d %s", b.limits.What, size, unit)
}
