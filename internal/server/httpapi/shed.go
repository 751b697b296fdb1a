package httpapi

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/admission"
)

// lingerTime bounds how long the body of a shed request is read and thrown away.
const lingerTime = 5 * time.Second

// shed answers a request for which there is no room. net/http skips a small
// body and keeps the connection. On a large one it would hang up, and a client
// that reads only once it has sent would get a reset in place of the answer.
func (a *API) shed(w http.ResponseWriter, r *http.Request) {
	time.Sleep(a.Gate.Brake.Delay(time.Now()))
	if r.ContentLength >= 0 && r.ContentLength < admission.SkippedBody {
		a.fail(w, r, admission.ErrShed)
		return
	}
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	a.fail(w, r, admission.ErrShed)
	if controller.Flush() == nil && controller.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, api.MaxBatchBytes)
	}
}

// Refusal is for an admission.Door. It turns away a submission whose caller has
// no place, with the answer that shed would give, and leaves all else to the router.
func (a *API) Refusal() func(admission.Head) []byte {
	body := encodeProblem(a.problemFor(nil, admission.ErrShed))
	response := fmt.Appendf(nil, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/problem+json\r\n"+
		"X-Content-Type-Options: nosniff\r\nRetry-After: 1\r\nContent-Length: %d\r\n\r\n%s\n", len(body)+1, body)
	routes := map[string]route{}
	for _, r := range a.verifyRoutes() {
		routes[r.method+" "+r.path] = r
	}
	return func(head admission.Head) []byte {
		r, known := routes[string(head.Route)]
		if !known {
			return nil
		}
		caller := a.Registry.Cached().TokenFor(bearerSecret(string(head.Authorization)), a.Service.Now())
		if caller == nil || !slices.Contains(r.roles, caller.Role) || !a.Gate.Refuses(caller.Name) {
			return nil
		}
		a.Telemetry.Answered(r.method, r.path, http.StatusServiceUnavailable)
		time.Sleep(a.Gate.Brake.Delay(time.Now()))
		return response
	}
}
