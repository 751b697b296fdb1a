package httpapi

import (
	"errors"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

var errUnconfirmed = api.Problemf(http.StatusServiceUnavailable,
	"the database did not confirm this request, which may or may not have taken effect: try again, with the same idempotency key if it had one")

var statuses = map[errkind.Kind]int{
	errkind.Invalid:         http.StatusBadRequest,
	errkind.Unauthenticated: http.StatusUnauthorized,
	errkind.Forbidden:       http.StatusForbidden,
	errkind.NotFound:        http.StatusNotFound,
	errkind.Conflict:        http.StatusConflict,
	errkind.TooLarge:        http.StatusRequestEntityTooLarge,
	errkind.Unprocessable:   http.StatusUnprocessableEntity,
	errkind.Unavailable:     http.StatusServiceUnavailable,
	errkind.Damaged:         http.StatusInternalServerError,
}

// AsProblem returns the problem for an error whose message is meant for the caller.
func AsProblem(err error) (*api.Problem, bool) {
	if known, ok := errkind.Of(err); ok {
		return api.Problemf(statuses[known.Kind], "%s", known.Message), true
	}
	return errors.AsType[*api.Problem](err)
}

// problemFor is the one mapping from errors to answers. All that callers can
// get wrong is an *api.Problem already; the rest comes from the database.
func (a *API) problemFor(r *http.Request, err error) *api.Problem {
	if problem, ok := AsProblem(err); ok {
		return problem
	}
	if r.Context().Err() == nil {
		a.Log.Error("request failed", "method", r.Method, "route", r.Pattern, "error", err)
	}
	return errUnconfirmed
}

func (a *API) fail(w http.ResponseWriter, r *http.Request, err error) {
	problem := a.problemFor(r, err)
	switch problem.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	send(w, problem.Status, "application/problem+json", encodeProblem(problem))
}

func encodeProblem(problem *api.Problem) []byte {
	body, _ := json.Marshal(problem, jsontext.AllowInvalidUTF8(true)) // cannot fail
	return body
}
