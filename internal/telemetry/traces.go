package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// flushTimeout keeps an unreachable collector from delaying the exit.
const flushTimeout = 3 * time.Second

var noSpan trace.Span = noop.Span{}

// TracerFromEnvironment returns a tracer that exports to the collector in the standard
// OTEL_ variables, or a nil tracer if they name none. Unless there is an error, the caller
// must call stop before it exits, to send the remaining spans.
func TracerFromEnvironment(ctx context.Context, serviceName string, log *slog.Logger) (tracer trace.Tracer, stop func(), err error) {
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" ||
		strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || os.Getenv("OTEL_TRACES_EXPORTER") == "none" {
		return nil, func() {}, nil
	}
	if err := checkEndpoints(); err != nil {
		return nil, nil, err
	}
	report := func(err error) { log.Warn("tracing failed", "error", err) }
	otel.SetErrorHandler(otel.ErrorHandlerFunc(report))
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithAttributes(semconv.ServiceName(serviceName)), resource.WithFromEnv())
	if err != nil {
		// The resource has every attribute that could be read.
		log.Warn("ignoring the malformed part of OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("starting the trace exporter: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return provider.Tracer("github.com/verifierd/verifierd"), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			report(err)
		}
	}, nil
}

// checkEndpoints refuses a malformed endpoint. The exporter would ignore it, and send
// spans to its default address instead.
func checkEndpoints() error {
	for _, variable := range []string{"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"} {
		text := os.Getenv(variable)
		endpoint, err := url.Parse(strings.TrimSpace(text))
		if text != "" && (err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https") {
			return fmt.Errorf("%s must be a URL that begins with http:// or https://", variable)
		}
	}
	return nil
}

// Span starts a span for one step of the request in ctx. The caller must end it.
func (t *Telemetry) Span(ctx context.Context, name string) trace.Span {
	if t == nil || t.tracer == nil {
		return noSpan
	}
	_, span := t.tracer.Start(ctx, name)
	return span
}
