package httpapi

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service/submission"
)

// An Operation is one of the API's routes. The console does its work in the
// name of one, and so under the same roles and limits.
type Operation struct {
	api   *API
	route route
}

// Operations returns the routes that need a token, by names such as "GET /admin/keys".
func (a *API) Operations() map[string]*Operation {
	operations := map[string]*Operation{}
	for _, r := range a.routes() {
		if r.roles != nil {
			operations[fmt.Sprint(r.method, " ", r.path)] = &Operation{a, r}
		}
	}
	return operations
}

// Permit returns a problem unless the caller's role may use the route.
func (o *Operation) Permit(caller *auth.Principal) error { return o.route.permit(caller) }

// Identify returns the token that find picks, and asks the database only if this replica does not know it.
func (a *API) Identify(r *http.Request, find func(*registry.Snapshot, time.Time) *api.Token) (*auth.Principal, error) {
	c := &call{Request: r}
	err := a.identify(c, find)
	return c.caller, err
}

// Problem says what to tell the caller about an error.
func (a *API) Problem(r *http.Request, err error) *api.Problem { return a.problemFor(r, err) }

// A Visit is a request that was admitted in an operation's name.
type Visit struct {
	// Snapshot is fresh, and the caller's token stands in it.
	Snapshot *registry.Snapshot

	call      *call
	operation *Operation
	size      int64 // of the body
}

// Admit runs handle if there is room for the caller in the route's lane. It leaves Permit to handle.
func (o *Operation) Admit(w http.ResponseWriter, r *http.Request, caller *auth.Principal, handle func(*Visit) error) error {
	bare := *r
	bare.URL = &url.URL{Path: r.URL.Path}
	return o.api.admit(&call{w: w, Request: &bare, caller: caller, patience: o.api.Gate.ReadTimeout}, &route{
		method: o.route.method, path: o.route.path,
		handle: func(c *call) error { return handle(&Visit{Snapshot: c.snapshot, call: c, operation: o}) },
	})
}

// WithBody passes the body to use, which must not keep it. The token may have
// ended while the body was on its way, so it is checked again.
func (v *Visit) WithBody(limit int64, use func(body []byte) error) error {
	return v.call.withRawBody("a form", limit, func(body []byte) error {
		if err := v.operation.api.confirm(v.call); err != nil {
			return err
		}
		v.Snapshot, v.size = v.call.snapshot, int64(len(body))
		return use(body)
	})
}

// HoldWork waits for room to parse the JSON that a form held.
func (v *Visit) HoldWork(json []byte) error {
	const copies = 3 // made in reading it from the form
	return v.call.ticket.HoldWork(submission.Cost(json) + copies*v.size)
}

// Forward lets the route's own handler answer, with this query.
func (v *Visit) Forward(query url.Values) error {
	v.call.URL.RawQuery = query.Encode()
	if err := v.call.readQuery(v.operation.route.query); err != nil {
		return err
	}
	return v.operation.route.handle(v.call)
}
