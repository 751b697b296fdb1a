package httpapi

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"
)

// Register adds a route to a router. A route for GET answers HEAD too, for which net/http
// leaves out the body. A handler whose GET is recorded or unbounded must check for HEAD.
func Register(router chi.Router, method, path string, handler http.HandlerFunc) {
	router.Method(method, path, handler)
	if method == http.MethodGet {
		router.Method(http.MethodHead, path, handler)
	}
}

// HandleUnrouted sets the handlers for the requests that match none of a router's routes.
// It sets the Allow header before it calls wrongMethod.
func HandleUnrouted(router chi.Router, notFound, wrongMethod http.HandlerFunc) {
	router.NotFound(notFound)
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		// RoutePath is set in a mounted router, and is the path below the mount.
		path := cmp.Or(chi.RouteContext(r.Context()).RoutePath, r.URL.EscapedPath())
		var allowed []string
		for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPatch, http.MethodDelete} {
			if router.Match(chi.NewRouteContext(), method, path) {
				allowed = append(allowed, method)
			}
		}
		if allowed == nil { // chi refuses a method that it does not know before it looks at the path.
			notFound(w, r)
			return
		}
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		wrongMethod(w, r)
	})
}
