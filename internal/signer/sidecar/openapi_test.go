package sidecar_test

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"mime"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

var description = must.Get(openapi3.NewLoader().LoadFromData([]byte(sidecar.OpenAPI)))

// checkExchange holds a response to the description, and its request too if that succeeded.
func checkExchange(sent []byte, response *http.Response, text []byte) error {
	var operation *openapi3.Operation
	if item := description.Paths.Value(response.Request.URL.Path); item != nil {
		operation = item.GetOperation(strings.Replace(response.Request.Method, "HEAD", "GET", 1))
	}
	if operation == nil {
		if response.StatusCode != http.StatusNotFound && response.StatusCode != http.StatusMethodNotAllowed {
			return errors.New("the route is missing")
		}
		return checkJSON(description.Components.Schemas["Problem"], text)
	}
	if response.StatusCode == http.StatusOK && operation.RequestBody != nil {
		if err := checkJSON(operation.RequestBody.Value.Content.Get("application/json").Schema, sent); err != nil {
			return fmt.Errorf("the request: %w", err)
		}
	}
	contentType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	described := operation.Responses.Status(response.StatusCode)
	if described == nil || described.Value.Content.Get(contentType) == nil {
		return fmt.Errorf("the status %d with %s is missing", response.StatusCode, contentType)
	}
	if !strings.HasSuffix(contentType, "json") || response.Request.Method == http.MethodHead {
		return nil
	}
	return checkJSON(described.Value.Content.Get(contentType).Schema, text)
}

func checkJSON(schema *openapi3.SchemaRef, text []byte) error {
	var value any
	if err := json.Unmarshal(strictjson.TrimBOM(text), &value); err != nil {
		return err
	}
	return schema.Value.VisitJSON(value)
}

func TestTheDescriptionHasEveryRouteAndNoOther(t *testing.T) {
	if err := description.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	server := must.Get(sidecar.New(sidecar.Config{Signer: acme, Tokens: oneToken, Log: slog.New(slog.DiscardHandler)}))
	served, described := map[string]bool{}, map[string]bool{}
	for _, handler := range []http.Handler{server.LocalHandler(), server.PartnerHandler(), server.MetricsHandler()} {
		for _, route := range handler.(chi.Routes).Routes() {
			for method := range route.Handlers {
				served[method+" "+route.Pattern] = true
			}
		}
	}
	for path, item := range description.Paths.Map() {
		for method := range item.Operations() {
			described[method+" "+path] = true
		}
	}
	if !maps.Equal(served, described) {
		t.Errorf("served %v, but described %v", served, described)
	}
	if _, text := exchange("GET", start(t, acme, nil).local+"/openapi.yaml", "", nil); string(text) != sidecar.OpenAPI {
		t.Errorf("the sidecar serves %.100q", text)
	}
}

func TestTheDescriptionHasEveryMemberAndNoOther(t *testing.T) {
	for name, body := range sidecar.Bodies {
		var members []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(body)) {
			if member, _, _ := strings.Cut(field.Tag.Get("json"), ","); member != "" {
				members = append(members, member)
			}
		}
		slices.Sort(members)
		if described := slices.Sorted(maps.Keys(description.Components.Schemas[name].Value.Properties)); !slices.Equal(members, described) {
			t.Errorf("%s has %q, but is described with %q", name, members, described)
		}
	}
}
