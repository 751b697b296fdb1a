package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

// handle returns a handler that decodes a JSON request of at most limit bytes, calls
// serve, and writes its answer as JSON or its error as a problem document.
func handle[Request, Answer any](s *Sidecar, limit int64, serve func(context.Context, *Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := new(Request)
		if err := readJSON(w, r, limit, request); err != nil {
			s.fail(w, r, err)
			return
		}
		answer, err := serve(r.Context(), request)
		if err != nil {
			s.fail(w, r, err)
			return
		}
		writeJSON(w, http.StatusOK, "application/json", answer)
	}
}

// readJSON decodes a request body of at most limit bytes, as strictly as verifierd does.
func readJSON(w http.ResponseWriter, r *http.Request, limit int64, request any) error {
	tooLarge := api.Problemf(http.StatusRequestEntityTooLarge, "the body may have at most %d bytes", limit)
	if r.ContentLength > limit {
		return tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, isOverLimit := errors.AsType[*http.MaxBytesError](err); isOverLimit {
		return tooLarge
	}
	if err != nil {
		return fmt.Errorf("read the body: %w", err)
	}
	return strictjson.Unmarshal(body, request)
}

func writeJSON(w http.ResponseWriter, status int, contentType string, value any) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	if json.MarshalWrite(w, value) == nil {
		_, _ = io.WriteString(w, "\n") // If this fails, the caller has disconnected.
	}
}

// statusOf maps an error to an HTTP status. Signing does I/O only with the key and
// the partner, so any other failure is caused by the request.
func statusOf(err error) int {
	switch {
	case errors.Is(err, attest.ErrRefused), errors.Is(err, attest.ErrConsentRequired):
		return http.StatusForbidden
	case errors.Is(err, receipt.ErrTooManyReceipts):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, attest.ErrKeyFailed), errors.Is(err, attest.ErrTooManyGrants):
		return http.StatusServiceUnavailable
	case errors.Is(err, attest.ErrPartnerFailed) && errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	case errors.Is(err, attest.ErrPartnerFailed):
		return http.StatusBadGateway
	}
	return http.StatusBadRequest
}

// fail logs an error and sends it as a problem document.
func (s *Sidecar) fail(w http.ResponseWriter, r *http.Request, err error) {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		problem = api.Problemf(statusOf(err), "%.1000s", err)
	}
	log := s.log.With("route", chi.RouteContext(r.Context()).RoutePattern(), "status", problem.Status, "remote", r.RemoteAddr)
	if problem.Status == http.StatusForbidden || problem.Status >= http.StatusInternalServerError {
		log.Warn("request failed", "error", problem.Detail)
	} else {
		log.Info("bad request") // The detail is not logged, because it may quote the body.
	}
	if errors.Is(err, attest.ErrKeyFailed) {
		problem.Detail = attest.ErrKeyFailed.Error() // Partners must not see a key service's own error.
	}
	writeJSON(w, problem.Status, "application/problem+json", problem)
}
