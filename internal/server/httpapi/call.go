package httpapi

import (
	"bytes"
	"context"
	"encoding"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/strictjson"
)

// A call is one request that has been let in.
type call struct {
	*http.Request
	w        http.ResponseWriter
	caller   *auth.Principal
	snapshot *registry.Snapshot // fresh as of this request; may be nil on a route that commits
	query    url.Values
	ticket   *admission.Ticket
	patience time.Duration // with a slow body
}

// readTimeout bounds the wait for a database that does not answer.
const readTimeout = 15 * time.Second

// bounded gives a deadline to a handler whose queries have none.
func bounded(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		ctx, cancel := context.WithTimeout(c.Context(), readTimeout)
		defer cancel()
		limited := *c
		limited.Request = c.WithContext(ctx)
		return handle(&limited)
	}
}

func badRequest(format string, args ...any) error {
	return api.Problemf(http.StatusBadRequest, format, args...)
}

// readQuery refuses what would otherwise pass for no filter: a parameter that is unknown, repeated or empty.
func (c *call) readQuery(allowed []string) (err error) {
	if c.URL.RawQuery == "" {
		return nil
	}
	if c.query, err = url.ParseQuery(c.URL.RawQuery); err != nil {
		return badRequest("the query is malformed: %.200v", err)
	}
	for name, values := range c.query {
		switch {
		case !slices.Contains(allowed, name):
			return badRequest("unknown query parameter %.64q: this route takes %q", name, allowed)
		case len(values) > 1 || values[0] == "":
			return badRequest("the query parameter %s needs exactly one value", name)
		}
	}
	return nil
}

var pagingParameters = []string{"limit", "cursor"}

func (c *call) paging() (registry.Paging, error) {
	limit, err := c.integer("limit", api.DefaultPageSize, 1, api.MaxPageSize)
	return registry.Paging{Limit: limit, Cursor: c.query.Get("cursor")}, err
}

func (c *call) integer(name string, fallback, low, high int) (int, error) {
	if !c.query.Has(name) {
		return fallback, nil
	}
	value, err := strconv.Atoi(c.query.Get(name))
	if err != nil || value < low || value > high {
		return 0, badRequest("%s must be an integer from %d to %d", name, low, high)
	}
	return value, nil
}

// pathValue returns a decoded path parameter. chi routes on the encoded path
// only when that differs from the default encoding, as with a slash in a name.
func (c *call) pathValue(name string) string {
	value := chi.URLParam(c.Request, name)
	if decoded, err := url.PathUnescape(value); err == nil && c.URL.RawPath != "" {
		return decoded
	}
	return value
}

// pathID reads a path parameter that is a UUID, a key id or a receipt id.
func (c *call) pathID(name string, into encoding.TextUnmarshaler) error {
	if err := into.UnmarshalText([]byte(c.pathValue(name))); err != nil {
		return badRequest("the %s in the path is malformed: %.100v", name, err)
	}
	return nil
}

// decode reads a JSON body. An empty one counts as {}.
func (c *call) decode(into any) error {
	return c.withBody("a request", api.MaxBodyBytes, func(body []byte) error {
		if len(body) == 0 {
			return nil
		}
		if err := strictjson.Unmarshal(body, into); err != nil {
			return badRequest("%v", err)
		}
		return nil
	})
}

// reply sends value as JSON, unless err is set.
func (c *call) reply(status int, value any, err error) error {
	if err != nil {
		return err
	}
	body, err := json.Marshal(value)
	if err == nil {
		send(c.w, status, "application/json", body)
	}
	return err
}

// send writes a whole response, and ends JSON with a newline for the terminal's sake.
func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	newline := []byte("\n")
	if bytes.HasSuffix(body, newline) {
		newline = nil
	}
	setContentType(w, contentType)
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(body) + len(newline))}
	w.WriteHeader(status)
	// A failed write means that the caller has gone, and there is nobody to tell.
	_, _ = w.Write(body)
	_, _ = w.Write(newline)
}

func setContentType(w http.ResponseWriter, contentType string) {
	header := w.Header()
	header["Content-Type"] = []string{contentType}
	header["X-Content-Type-Options"] = []string{"nosniff"}
}
