package telemetry

import (
	"bytes"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
)

// No span is made here, so nothing is ever sent.
func TestAnEndpointThatIsNoURLIsRefused(t *testing.T) {
	collector := httptest.NewServer(http.NotFoundHandler())
	defer collector.Close()
	address := collector.Listener.Addr().String()
	for _, variable := range []string{"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"} {
		t.Run(variable, func(t *testing.T) {
			for endpoint, good := range map[string]bool{collector.URL: true, collector.URL + "/\r\n": true, address: false, "grpc://" + address: false, "http://": false} {
				t.Setenv(variable, endpoint)
				_, stop, err := TracerFromEnvironment(t.Context(), "verifierd", slog.Default())
				if err == nil {
					stop()
				}
				if good != (err == nil) || !good && !strings.Contains(err.Error(), variable) {
					t.Errorf("%q: got the error %v", endpoint, err)
				}
			}
		})
	}
}

func TestMalformedResourceAttributesAreLeftOut(t *testing.T) {
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL)
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "team=payments,oops,")
	var logged bytes.Buffer
	tracer, stop, err := TracerFromEnvironment(t.Context(), "verifierd", slog.New(slog.NewTextHandler(&logged, nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	_, span := tracer.Start(t.Context(), "step")
	resource := span.(sdktrace.ReadOnlySpan).Resource().String()
	if !strings.Contains(resource, "team=payments") || !strings.Contains(resource, "service.name=verifierd") || !strings.Contains(logged.String(), "OTEL_RESOURCE_ATTRIBUTES") {
		t.Errorf("the resource is %s, and the log has %q", resource, &logged)
	}
}

func TestRequestSpansFollowTheConventionsWithoutTheCallersText(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	router := chi.NewRouter()
	router.Use(New(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")).Middleware)
	router.Get("/verdicts/{id}/evidence", func(http.ResponseWriter, *http.Request) {})
	router.Post("/verify", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	for _, c := range []struct {
		method, target, name string
		want                 map[string]string
	}{
		{"GET", "/verdicts/secret/evidence?output_salt=secret", "GET /verdicts/{id}/evidence", map[string]string{
			"http.route": "/verdicts/{id}/evidence", "url.path": "/verdicts/REDACTED/evidence", "url.query": "REDACTED", "http.response.status_code": "200",
		}},
		{"POST", "https://secret/verify", "POST /verify", map[string]string{
			"http.route": "/verify", "url.path": "/verify", "url.scheme": "https", "http.response.status_code": "503", "error.type": "503",
		}},
		{"GET", "/secret", "GET", map[string]string{"url.path": "/REDACTED", "http.response.status_code": "404"}},
		{"SECRET", "/verify", "HTTP", map[string]string{"http.request.method": "_OTHER", "url.path": "/REDACTED", "http.response.status_code": "405"}},
	} {
		want := map[string]string{
			"http.request.method": c.method, "url.scheme": "http", "network.protocol.version": "1.1",
			"client.address": "192.0.2.1", "network.peer.address": "192.0.2.1", "network.peer.port": "1234",
		}
		maps.Copy(want, c.want)
		recorder.Reset()
		router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(c.method, c.target, nil))
		span := recorder.Ended()[0]
		got := map[string]string{}
		for _, attribute := range span.Attributes() {
			got[string(attribute.Key)] = attribute.Value.String()
		}
		if span.Name() != c.name || !maps.Equal(got, want) || (span.Status().Code == codes.Error) != (want["error.type"] != "") {
			t.Errorf("%s %s gave the span %q with %v and %v", c.method, c.target, span.Name(), span.Status(), got)
		}
	}
}
