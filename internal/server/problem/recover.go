package problem

import (
	"fmt"
	"net/http"
	"runtime/debug"
)

// Recover runs a handler, and turns its panic into an error that holds the stack and
// that Report maps to a 500. The handler must write to the ResponseWriter that it is given.
//
// A response that has begun cannot be replaced by a problem. In that case the panic
// continues, and net/http logs it and aborts the connection, so that the response does
// not look complete.
func Recover(w http.ResponseWriter, handle func(http.ResponseWriter) error) (err error) {
	response := &watchedWriter{ResponseWriter: w}
	defer func() {
		if response.started {
			return
		}
		if cause := recover(); cause != nil {
			// The cause is not wrapped, so that a panic is a 500 whatever its value.
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return handle(response)
}

// A watchedWriter records whether the response has begun.
type watchedWriter struct {
	http.ResponseWriter
	started bool
}

func (w *watchedWriter) WriteHeader(status int) {
	w.started = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	w.started = true
	return w.ResponseWriter.Write(data)
}

// Unwrap lets an http.ResponseController reach the connection.
func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
