package servertest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/go-chi/chi/v5"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

const ndjson = "application/x-ndjson"

type description struct {
	*openapi3.T
	router *chi.Mux
}

var loadDescription = sync.OnceValues(func() (*description, error) {
	loader := openapi3.NewLoader()
	doc, err := loader.LoadFromData([]byte(api.OpenAPI))
	if err != nil {
		return nil, err
	}
	d := &description{doc, chi.NewRouter()}
	for path, item := range doc.Paths.Map() {
		for method := range item.Operations() {
			d.router.Method(method, path, http.NotFoundHandler())
		}
	}
	return d, doc.Validate(loader.Context)
})

// isDescribable leaves out the console, which is for people.
func isDescribable(path string) bool { return path != "/" && !strings.HasPrefix(path, "/console") }

// checkExchange holds a reply to api/openapi.yaml, and the request too if the server took it.
func checkExchange(request *http.Request, sent []byte, reply *Reply) error {
	d, err := loadDescription()
	if err != nil || !isDescribable(request.URL.Path) {
		return err
	}
	input := d.find(request)
	if input == nil && request.Method == http.MethodHead {
		return nil // The description says once that every GET route answers HEAD.
	}
	if input == nil {
		if reply.Status == http.StatusNotFound || reply.Status == http.StatusMethodNotAllowed {
			return checkJSON(d.Components.Schemas["Problem"], reply.Body)
		}
		return errors.New("the route is not described: add it under paths")
	}
	if err := checkReply(input, reply); err != nil {
		return fmt.Errorf("the %d response: %w", reply.Status, err)
	}
	if reply.Status/100 == 2 || reply.Status == http.StatusUnprocessableEntity {
		if strings.HasSuffix(strings.ToLower(request.Header.Get("Content-Encoding")), "gzip") && len(sent) > 0 {
			sent = must.Get(io.ReadAll(must.Get(gzip.NewReader(bytes.NewReader(sent)))))
		}
		if err := cmp.Or(checkParameters(input), checkBody(input, sent, reply)); err != nil {
			return fmt.Errorf("the request, which the server took: %w", err)
		}
	}
	return nil
}

func (d *description) find(request *http.Request) *openapi3filter.RequestValidationInput {
	match := chi.NewRouteContext()
	path := d.router.Find(match, request.Method, request.URL.EscapedPath())
	if path == "" {
		return nil
	}
	parameters := map[string]string{}
	for i, name := range match.URLParams.Keys {
		parameters[name], _ = url.PathUnescape(match.URLParams.Values[i]) // EscapedPath is always valid
	}
	item := d.Paths.Value(path)
	return &openapi3filter.RequestValidationInput{
		Request: request, PathParams: parameters,
		Route:   &routers.Route{Spec: d.T, Path: path, PathItem: item, Method: request.Method, Operation: item.GetOperation(request.Method)},
		Options: &openapi3filter.Options{ExcludeRequestBody: true, SkipSettingDefaults: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc},
	}
}

func checkReply(input *openapi3filter.RequestValidationInput, reply *Reply) error {
	err := openapi3filter.ValidateResponse(input.Request.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: reply.Status, Header: reply.Header,
		Options: &openapi3filter.Options{IncludeResponseStatus: true, ExcludeResponseBody: true},
	})
	response := input.Route.Operation.Responses.Status(reply.Status)
	if err != nil || response == nil || len(response.Value.Content) == 0 && len(reply.Body) == 0 {
		return err
	}
	contentType, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type"))
	switch content := response.Value.Content.Get(contentType); {
	case content == nil:
		return fmt.Errorf("the content type %q is not described", contentType)
	case contentType == ndjson:
		for line := range bytes.Lines(reply.Body) {
			err = cmp.Or(err, checkJSON(content.Schema, line))
		}
	case strings.HasSuffix(contentType, "json"):
		err = checkJSON(content.Schema, reply.Body)
	}
	return err
}

func checkParameters(input *openapi3filter.RequestValidationInput) error {
	described := slices.Concat(input.Route.PathItem.Parameters, input.Route.Operation.Parameters)
	for name := range input.Request.URL.Query() {
		if described.GetByInAndName("query", name) == nil {
			return fmt.Errorf("the query parameter %s is not described", name)
		}
	}
	return openapi3filter.ValidateRequest(input.Request.Context(), input)
}

func checkBody(input *openapi3filter.RequestValidationInput, sent []byte, reply *Reply) (err error) {
	body := input.Route.Operation.RequestBody
	if body == nil || len(sent) == 0 {
		return nil
	}
	if batch := body.Value.Content[ndjson]; batch != nil {
		requests, err := submission.Lines(sent)
		answers := slices.Collect(bytes.Lines(reply.Body))
		if err != nil || len(answers) != len(requests) {
			return errors.Join(err, fmt.Errorf("%d lines got %d answers", len(requests), len(answers)))
		}
		for i, line := range requests {
			if !excusesForm(answers[i]) {
				err = cmp.Or(err, checkJSON(batch.Schema, line))
			}
		}
		return err
	}
	contentType, parameters, _ := mime.ParseMediaType(input.Request.Header.Get("Content-Type"))
	if !strings.HasPrefix(contentType, "multipart/") {
		contentType = "application/json"
	} else if sent, err = partsAsJSON(multipart.NewReader(bytes.NewReader(sent), parameters["boundary"])); err != nil {
		return err
	}
	switch content := body.Value.Content[contentType]; {
	case content == nil:
		return fmt.Errorf("the content type %q is not described", contentType)
	case excusesForm(reply.Body):
		return nil
	default:
		return checkJSON(content.Schema, sent)
	}
}

// excusesForm reports whether an answer leaves open that its request was malformed:
// it is a problem, says so itself, or came before the main chain was looked at.
func excusesForm(answer []byte) bool {
	var read struct {
		Title     string `json:"title"`
		Reason    string `json:"reason"`
		Auxiliary *int   `json:"auxiliary"`
	}
	return json.Unmarshal(answer, &read) == nil && (read.Title != "" || read.Reason == string(api.MalformedReceipt) || read.Auxiliary != nil)
}

func partsAsJSON(parts *multipart.Reader) ([]byte, error) {
	members := map[string]jsontext.Value{}
	for {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) {
			return json.Marshal(members)
		}
		value := []byte(`""`) // any bytes will do for an output
		if err == nil && part.FormName() != "output" {
			value, err = io.ReadAll(part)
		}
		if err != nil {
			return nil, err
		}
		members[part.FormName()] = strictjson.TrimBOM(value)
	}
}

func checkJSON(schema *openapi3.SchemaRef, text []byte) error {
	// Canonicalising brings a number that overflows a double, as in a rejected receipt, into range.
	canonical := jsontext.Value(bytes.Clone(strictjson.TrimBOM(text)))
	if err := canonical.Canonicalize(); err != nil {
		return err
	}
	var value any
	if err := json.Unmarshal(canonical, &value); err != nil || schema == nil {
		return err
	}
	return schema.Value.VisitJSON(value)
}
