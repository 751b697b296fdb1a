package requestbody

import (
	"io"
	"net/http"
	"time"

	"github.com/verifierd/verifierd/internal/server/admission"
)

// A timedReader reads a body, and fails if any chunk of it takes longer than the timeout
// to arrive. That sets a minimum rate, whatever the body's size. Only the time spent in
// Read counts, because a wait for memory between two reads is not the sender's fault.
type timedReader struct {
	io.ReadCloser
	w       http.ResponseWriter
	timeout time.Duration

	// The bytes of the current chunk that have yet to arrive, and the time left for them.
	bytesLeft int
	timeLeft  time.Duration
	ended     bool
}

func (t *timedReader) Read(into []byte) (int, error) {
	if t.bytesLeft <= 0 {
		t.bytesLeft = admission.ProgressChunk
		t.timeLeft = t.timeout
	}
	start := time.Now()
	// After the body's end, a deadline would apply to the read with which net/http
	// watches for a disconnect, and would cancel the request.
	if !t.ended {
		// If the connection is gone, the read below reports it.
		_ = http.NewResponseController(t.w).SetReadDeadline(start.Add(t.timeLeft))
	}
	n, err := t.ReadCloser.Read(into)
	t.bytesLeft -= n
	t.timeLeft -= time.Since(start)
	t.ended = err != nil
	return n, err
}
