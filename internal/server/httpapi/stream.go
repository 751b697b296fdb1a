package httpapi

import (
	"io"
	"net/http"

	"github.com/go-json-experiment/json"
)

// stream is like reply with status 200, for a value that can be many megabytes long.
func (c *call) stream(value any, err error) error {
	if err != nil {
		return err
	}
	streamJSON(c.w, value)
	return nil
}

// streamJSON sends value as it encodes it, so that the whole response is never in memory. If
// it fails, it aborts the connection, so that a partial response does not look complete.
func streamJSON(w http.ResponseWriter, value any) {
	setContentType(w, "application/json")
	if err := json.MarshalWrite(w, value); err != nil {
		panic(http.ErrAbortHandler)
	}
	// A failed write means that the caller has gone, and there is nobody to tell.
	_, _ = io.WriteString(w, "\n")
}
