package httpapi

import (
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/problem"
)

// fail answers a request with the RFC 9457 problem for an error.
func (a *API) fail(w http.ResponseWriter, r *http.Request, err error) {
	answer := problem.Report(a.Log, r, err)
	switch answer.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	send(w, answer.Status, "application/problem+json", encodeProblem(answer))
}

func encodeProblem(answer *api.Problem) []byte {
	// Only invalid UTF-8 could make this fail, and that is allowed.
	body, _ := json.Marshal(answer, jsontext.AllowInvalidUTF8(true))
	return body
}
