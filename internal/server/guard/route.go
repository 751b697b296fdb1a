package guard

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/server/guard/httppath"
	"github.com/verifierd/verifierd/receipt"
)

// A route is a [Route] or an unverified path, ready to serve.
type route struct {
	methods []string
	path    httppath.Pattern

	isUnverified bool
	policy       client.Policy
	signedOnly   bool
	contentType  string
}

// newRoutes returns the routes in the order in which they are tried.
func newRoutes(options *Options) ([]*route, error) {
	var routes []*route
	add := func(added *route) error {
		// With overlapping routes, another spelling of a path could be verified under the
		// weaker route, and then reach the handler of the stricter one.
		for _, other := range routes {
			if slices.Contains(other.methods, added.methods[0]) && other.path.Overlaps(added.path) {
				return fmt.Errorf("%s %s overlaps %s, and each request must have one route", added.methods[0], added.path, other.path)
			}
		}
		routes = append(routes, added)
		return nil
	}
	for i, text := range options.Unverified {
		path, err := httppath.ParsePattern(text)
		if err != nil {
			return nil, fmt.Errorf("unverified[%d]: %w", i, err)
		}
		if path.HasWildcard() {
			return nil, fmt.Errorf("unverified[%d]: the path must be exact", i)
		}
		routes = append(routes, &route{methods: []string{http.MethodGet, http.MethodHead}, path: path, isUnverified: true})
	}
	for i, configured := range options.Routes {
		added, err := newRoute(configured, options)
		if err == nil {
			err = add(added)
		}
		if err != nil {
			return nil, fmt.Errorf("routes[%d]: %w", i, err)
		}
	}
	if len(options.Routes) > 0 {
		return routes, nil
	}
	if options.Routes != nil {
		return nil, errors.New("routes is empty: list a route, or leave it out to take every signed request")
	}
	root, err := newRoute(Route{Method: http.MethodPost, Path: "/"}, options)
	if err != nil {
		return nil, err
	}
	return append(routes, root,
		&route{methods: receipt.HTTPMethods(), path: "/", policy: root.policy, signedOnly: true},
		&route{methods: receipt.HTTPMethods(), path: "/*", policy: root.policy, signedOnly: true},
	), nil
}

func newRoute(configured Route, options *Options) (*route, error) {
	if !slices.Contains(receipt.HTTPMethods(), configured.Method) {
		return nil, fmt.Errorf("method must be one of %s", strings.Join(receipt.HTTPMethods(), ", "))
	}
	path, err := httppath.ParsePattern(configured.Path)
	if err != nil {
		return nil, err
	}
	expect, err := mergeExpectations(options.Expect, configured.Expect)
	if err != nil {
		return nil, err
	}
	if event := expect.Event; event != nil && *event != receipt.EventOutput && *event != receipt.EventToolCall {
		return nil, errors.New("the expected event must be output or tool_call, because anyone may have written a prompt or a tool's result")
	}
	r := &route{
		methods:     []string{configured.Method},
		path:        path,
		policy:      client.Policy{Expect: expect, Retain: options.Retain},
		contentType: cmp.Or(configured.ContentType, options.ContentType),
	}
	r.signedOnly = configured.SignedOnly || path.HasWildcard() || r.expectsToolCall()
	if r.signedOnly && configured.ContentType != "" {
		return nil, errors.New("content_type would have no effect, because every message on this route signs its own")
	}
	return r, checkContentType(r.contentType)
}

func (r *route) expectsToolCall() bool {
	event := r.policy.Expect.Event
	return event != nil && *event == receipt.EventToolCall
}

// findRoute returns the route of a request, or the problem to answer with.
func findRoute(routes []*route, r *http.Request) (*route, *api.Problem) {
	if err := httppath.CheckTarget(r.RequestURI); err != nil {
		return nil, api.Problemf(http.StatusBadRequest, "%v", err)
	}
	path, _, hasQuery := strings.Cut(r.RequestURI, "?")
	for _, route := range routes {
		if slices.Contains(route.methods, r.Method) && route.path.Matches(path) && !(route.isUnverified && hasQuery) {
			return route, nil
		}
	}
	return nil, api.Problemf(http.StatusNotFound, "the guard has no route for this method and path")
}

// screen refuses a leaf that the route cannot take, even if the verifier would accept it. It
// reports whether the leaf signs its request.
//
// The verifier keeps answers and tool calls apart: it accepts a tool call only if that is
// expected, and then nothing else. Requiring a signed request also keeps out the calls that a
// turn made to other tools.
func (r *route) screen(request *http.Request, leaf *receipt.Receipt) (signsRequest bool, problem *api.Problem) {
	signed, err := leaf.HTTPRequest()
	switch {
	case err != nil:
		return false, api.Problemf(http.StatusBadRequest, "%v", err)
	case signed == nil && (r.signedOnly || strings.Contains(request.RequestURI, "?")):
		return false, api.Problemf(http.StatusForbidden,
			"this request needs a message that signs its method, path and query, in the leaf's attribute %s", receipt.HTTPRequestAttribute)
	case r.expectsToolCall() && len(leaf.Audience) == 0:
		return false, api.Problemf(http.StatusForbidden, "this route takes only a tool_call that has an audience")
	}
	return signed != nil, nil
}
