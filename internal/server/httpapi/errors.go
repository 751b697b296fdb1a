package httpapi

import (
	"errors"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
)

var errUnconfirmed = api.Problemf(http.StatusServiceUnavailable,
	"the database did not confirm this request, which may or may not have taken effect: try again, with the same idempotency key if it had one")

// problemFor is the one mapping from errors to answers. All that callers can
// get wrong is an *api.Problem already; the rest comes from the database.
func (a *API) problemFor(r *http.Request, err error) *api.Problem {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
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
