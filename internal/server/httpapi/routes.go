// Package httpapi serves the HTTP interface: routes, tokens and roles, and the
// one place where errors become responses.
package httpapi

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/telemetry"
	"github.com/verifierd/verifierd/internal/translog"
)

// API holds what the handlers call.
type API struct {
	Gate         *admission.Gate
	Telemetry    *telemetry.Telemetry
	Service      *service.Service
	Registry     *registry.Registry
	Investigator *investigate.Investigator
	Translog     *translog.Log
	// Reads is the share of connections for reading evidence, which cannot starve commits.
	Reads *pgxpool.Pool
	Log   *slog.Logger
}

// A route is one method and path, with who may call it and with what.
type route struct {
	method, path string
	roles        []api.Role // nil if no token is needed
	handle       func(*call) error
	query        []string // the parameters that it takes
	// commits is set if the handler confirms the token once it has the body: in
	// its own transaction, which saves a round trip, or else with API.confirm.
	commits bool
}

var (
	admins     = []api.Role{api.RoleAdmin}
	consumers  = []api.Role{api.RoleConsumer, api.RoleAdmin}
	responders = []api.Role{api.RoleResponder, api.RoleAdmin}
	anyRole    = []api.Role{api.RoleConsumer, api.RoleResponder, api.RoleAdmin}
)

func (a *API) routes() []route {
	return slices.Concat(
		a.healthRoutes(),
		a.verifyRoutes(),
		a.receiptRoutes(),
		a.registryRoutes(),
		a.restoreRoutes(),
		a.verdictRoutes(),
		a.logRoutes(),
		a.searchRoutes(),
	)
}

// Handler returns the router.
func (a *API) Handler() *chi.Mux {
	router := chi.NewRouter()
	router.Use(a.Telemetry.Middleware)
	for _, r := range a.routes() {
		router.Method(r.method, r.path, a.serve(r))
	}
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		a.fail(w, r, api.Problemf(http.StatusNotFound, "there is no such route: /openapi.yaml lists them"))
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPatch, http.MethodDelete} {
			if router.Match(chi.NewRouteContext(), method, r.URL.EscapedPath()) {
				w.Header().Add("Allow", method)
			}
		}
		a.fail(w, r, api.Problemf(http.StatusMethodNotAllowed, "this route does not take that method: the Allow header lists those that it does"))
	})
	return router
}

func (a *API) serve(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{w: w, Request: r, patience: a.Gate.ReadTimeout}
		switch err := a.admit(c, &route); {
		case errors.Is(err, admission.ErrShed):
			a.shed(w, r)
		case err != nil:
			a.fail(w, r, a.confirmToken(c, err))
		}
	}
}

// admit runs the handler if there is room. Turning a known caller away takes no query.
func (a *API) admit(c *call, route *route) (err error) {
	if err := a.authorize(c, route); err != nil {
		return err
	}
	if lane, limited := route.lane(); limited {
		if c.ticket, err = a.Gate.Enter(c.Context(), c.callerName(), lane); err != nil {
			return err
		}
		defer c.ticket.Leave()
	}
	if c.caller != nil && c.snapshot == nil && !route.commits {
		if err := a.confirm(c); err != nil {
			return err
		}
	}
	if err := c.readQuery(route.query); err != nil {
		return err
	}
	return route.handle(c)
}

// lane says what a route's requests compete for. Probes compete for nothing:
// a replica that failed them for being busy would leave its load to the others.
func (r *route) lane() (lane admission.Class, limited bool) {
	switch {
	case r.path == "/healthz" || r.path == "/readyz":
		return 0, false
	case strings.HasPrefix(r.path, "/admin/"):
		return admission.Admin, true
	case r.method == http.MethodPost:
		return admission.Submit, true
	}
	return admission.Read, true
}
