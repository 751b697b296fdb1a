package sidecar

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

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
	if known, ok := errkind.Of(err); ok && known.Kind == errkind.TooLarge {
		return http.StatusRequestEntityTooLarge
	}
	switch {
	case errors.Is(err, attest.ErrRefused), errors.Is(err, attest.ErrConsentRequired), errors.Is(err, attest.ErrTermsViolated):
		return http.StatusForbidden
	case errors.Is(err, receipt.ErrTooManyReceipts), errors.Is(err, lineage.ErrTooMuchWork):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, attest.ErrKeyFailed), errors.Is(err, attest.ErrTooManyGrants), errors.Is(err, admission.ErrShed):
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
	if errors.Is(err, admission.ErrShed) {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, problem.Status, "application/problem+json", problem)
}
