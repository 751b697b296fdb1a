package guard

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/guard/httppath"
	"github.com/verifierd/verifierd/receipt"
)

// Config is the content of a guard's configuration file. The zero value is valid.
type Config struct {
	// Routes, if there are any, are the only requests that are verified and forwarded.
	Routes []Route `json:"routes"`
	// Unverified lists the paths for which a GET or a HEAD needs no message.
	Unverified []string `json:"unverified"`
	// ForwardHeaders names the sender's headers that reach the upstream, though no signature
	// covers them.
	ForwardHeaders []string `json:"forward_headers"`
}

// A Route is a method and a path, and what a message for them must satisfy.
type Route struct {
	Method string `json:"method"`
	// Path is exact, or ends in "/*" to match every path below it.
	Path string `json:"path"`
	// Expect adds to the guard's own expectation.
	Expect api.Expect `json:"expect"`
	// SignedOnly refuses a message that does not sign its request. That is always so for a
	// path with a wildcard, and for tool calls.
	SignedOnly bool `json:"signed_only"`
	// ContentType is the content type of a message that does not sign its request.
	ContentType string `json:"content_type"`
}

// mergeExpectations returns the expectation that demands both a and b. A member that they
// give different values is an error, since taking either would drop a requirement.
func mergeExpectations(a, b api.Expect) (merged api.Expect, err error) {
	members := map[string]jsontext.Value{}
	for _, expect := range []api.Expect{a, b} {
		var own map[string]jsontext.Value
		if err := recode(expect, &own); err != nil {
			return merged, err
		}
		for name, value := range own {
			if other, ok := members[name]; ok && !slices.Equal(other, value) {
				return merged, fmt.Errorf("expect.%s differs from the --expect flag, which applies to every route", name)
			}
			members[name] = value
		}
	}
	err = recode(members, &merged)
	return merged, err
}

func recode(from, into any) error {
	text, err := json.Marshal(from, json.Deterministic(true))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// checkContentType applies the rule for a signed content type to a configured one.
func checkContentType(contentType string) error {
	return (&receipt.HTTPRequest{Method: http.MethodPost, Target: "/", ContentType: contentType}).Validate()
}

func parseUpstream(text string) (*url.URL, error) {
	upstream, err := url.Parse(text)
	if err != nil || upstream.Scheme != "http" && upstream.Scheme != "https" || upstream.Hostname() == "" || upstream.User != nil || strings.ContainsAny(text, "?#") {
		return nil, errors.New("--upstream must look like http://host[:port][/path]")
	}
	if upstream.Path == "" {
		upstream.Path = "/"
	}
	if err := httppath.CheckTarget(upstream.EscapedPath()); err != nil {
		return nil, fmt.Errorf("--upstream: %w", err)
	}
	return upstream, nil
}

// reservedHeaders and reservedPrefixes are the headers that the guard sets itself, that
// belong to one connection, or with which common servers let a sender replace the method,
// the path or the reading of the body.
var (
	reservedHeaders = []string{
		"Host", "Idempotency-Key", "Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect",
		"X-Method-Override", "X-Rewrite-Url", "X-Forwarded-Method", "X-Forwarded-Prefix", "X-Forwarded-Uri",
	}
	reservedPrefixes = []string{"Verifierd-", "Content-", "Proxy", "X-Http-Method", "X-Original-"}
)

// canonicalHeaders returns the names of forward_headers in canonical form.
func canonicalHeaders(names []string) ([]string, error) {
	var canonical []string
	for _, name := range names {
		// CGI, WSGI and PHP read "_" or "." as "-", so such a name could pass for a reserved one.
		if !httpguts.ValidHeaderFieldName(name) || strings.ContainsAny(name, "_.*") {
			return nil, fmt.Errorf("forward_headers: %q must be a header's name, with hyphens between its words", name)
		}
		name = http.CanonicalHeaderKey(name)
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if slices.Contains(reservedHeaders, name) || slices.ContainsFunc(reservedPrefixes, hasPrefix) {
			return nil, fmt.Errorf("forward_headers: %s cannot be forwarded, because it could change the meaning of a verified request", name)
		}
		canonical = append(canonical, name)
	}
	return canonical, nil
}
