package telemetry

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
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
				_, stop, err := TracerFromEnvironment(t.Context(), slog.Default())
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
