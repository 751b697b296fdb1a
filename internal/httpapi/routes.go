// Package httpapi serves the HTTP interface: routes, tokens and roles, and the
// one place where errors become responses.
package httpapi

import (
	"log/slog"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/translog"
)

// API holds what the handlers call.
type API struct {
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
	// commits is set if the handler's own transaction confirms the token, which saves a round trip.
	commits bool
}

var (
	admins     = []api.Role{api.RoleAdmin}
	consumers  = []api.Role{api.RoleConsumer, api.RoleAdmin}
	responders = []api.Role{api.RoleResponder, api.RoleAdmin}
	anyRole    = []api.Role{api.RoleConsumer, api.RoleResponder, api.RoleAdmin}
)

// Handler returns the router.
func (a *API) Handler() *chi.Mux {
	router := chi.NewRouter()
	for _, routes := range [][]route{
		a.healthRoutes(),
		a.verifyRoutes(),
		a.receiptRoutes(),
		a.registryRoutes(),
		a.verdictRoutes(),
		a.logRoutes(),
		a.searchRoutes(),
	} {
		for _, r := range routes {
			router.Method(r.method, r.path, a.serve(r))
		}
	}
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		a.fail(w, r, api.Problemf(http.StatusNotFound, "there is no such route: /openapi.yaml lists them"))
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPatch, http.MethodDelete} {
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
		c := &call{w: w, Request: r}
		err := a.authorize(c, &route)
		if err == nil {
			err = c.readQuery(route.query)
		}
		if err == nil {
			err = route.handle(c)
		}
		if err != nil {
			a.fail(w, r, a.confirmToken(c, err))
		}
	}
}
