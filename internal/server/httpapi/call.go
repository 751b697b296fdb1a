package httpapi

import (
	"bytes"
	"context"
	"encoding"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/internal/strictjson"
)

// A call is an admitted request to the API, with its parsed query and its response.
type call struct {
	*access.Request
	w     http.ResponseWriter
	query url.Values
}

// queryTimeout limits the wait for a database that does not answer.
const queryTimeout = 15 * time.Second

// withQueryTimeout gives a deadline to a handler whose queries have none of their own.
func withQueryTimeout(handle func(context.Context, *call) error) func(*call) error {
	return func(c *call) error {
		ctx, cancel := context.WithTimeout(c.Context(), queryTimeout)
		defer cancel()
		return handle(ctx, c)
	}
}

func badRequest(format string, args ...any) error {
	return errkind.Invalid.Errorf(format, args...)
}

// parseQuery parses a query string. It refuses a parameter that is unknown, repeated or
// empty, because ignoring one would drop a filter and return more than was asked for.
func parseQuery(raw string, allowed []string) (url.Values, error) {
	if raw == "" {
		return nil, nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, badRequest("the query is malformed: %.200v", err)
	}
	for name, values := range query {
		switch {
		case !slices.Contains(allowed, name):
			return nil, badRequest("unknown query parameter %.64q: this route takes %q", name, allowed)
		case len(values) > 1 || values[0] == "":
			return nil, badRequest("the query parameter %s needs exactly one value", name)
		}
	}
	return query, nil
}

var pagingParameters = []string{"limit", "cursor"}

func (c *call) paging() (registry.Paging, error) {
	limit, err := c.integer("limit", api.DefaultPageSize, 1, api.MaxPageSize)
	return registry.Paging{Limit: limit, Cursor: c.query.Get("cursor")}, err
}

// integer returns a query parameter that must be from low to high, or fallback if it is
// absent.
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
	value := chi.URLParam(c.Request.Request, name)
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

// decode reads a JSON body into a value. An empty body is treated as {}.
func (c *call) decode(into any) error {
	return c.WithJSONBody("a request", api.MaxBodyBytes, func(body []byte) error {
		if len(body) == 0 {
			return nil
		}
		if err := strictjson.Unmarshal(body, into); err != nil {
			return badRequest("%v", err)
		}
		return nil
	})
}

// reply sends value as JSON. If err is not nil, it sends nothing and returns err.
func (c *call) reply(status int, value any, err error) error {
	if err != nil {
		return err
	}
	return sendJSON(c.w, status, value)
}

func sendJSON(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding the response: %w", err)
	}
	send(w, status, "application/json", body)
	return nil
}

// send writes a whole response. It ends the body with a newline, so that it reads well in
// a terminal.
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
