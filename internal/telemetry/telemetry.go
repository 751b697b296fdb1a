// Package telemetry records a replica's Prometheus metrics and OpenTelemetry traces. No
// label, span name or attribute ever holds text that a caller supplied, except for the names
// that admins give to policies and rules.
package telemetry

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/trace"

	"github.com/verifierd/verifierd/api"
)

// Telemetry holds one replica's metrics and tracer. The methods of a nil *Telemetry record
// nothing.
type Telemetry struct {
	// Registry holds the metrics to serve. Other packages may add collectors to it.
	Registry *prometheus.Registry

	tracer          trace.Tracer // nil if tracing is off
	requests        *prometheus.CounterVec
	latency         *prometheus.HistogramVec
	verdicts        *prometheus.CounterVec
	unstored        *prometheus.CounterVec
	policyFailures  *prometheus.CounterVec
	webhookAttempts *prometheus.CounterVec
	groupSize       prometheus.Histogram
	commitTime      *prometheus.HistogramVec
}

// New returns a Telemetry with its own metrics registry. The tracer is nil if tracing is
// off.
func New(tracer trace.Tracer) *Telemetry {
	registry := NewRegistry()
	add := promauto.With(registry)
	seconds := prometheus.ExponentialBuckets(0.00025, 2, 17)
	return &Telemetry{
		Registry: registry,
		tracer:   tracer,
		requests: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_requests_total", Help: "Requests answered.",
		}, []string{"method", "route", "status"}),
		latency: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "verifierd_request_seconds", Help: "Time from a request's headers to the end of its response, excluding 503s.", Buckets: seconds,
		}, []string{"method", "route"}),
		verdicts: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_verdicts_total", Help: "Verdicts committed, by the reason for rejection or \"accepted\".",
		}, []string{"reason"}),
		unstored: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_unstored_rejections_total", Help: "Rejections that were answered with 429 and not stored, because their consumer was over its budget.",
		}, []string{"reason"}),
		policyFailures: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_policy_failures_total", Help: "Policy failures in committed verdicts. One verdict can have several.",
		}, []string{"policy", "rule", "mode"}),
		webhookAttempts: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_webhook_attempts_total", Help: "Attempts to deliver to a webhook, by the state in which they left the delivery.",
		}, []string{"state"}),
		groupSize: add.NewHistogram(prometheus.HistogramOpts{
			Name: "verifierd_commit_group_size", Help: "Verdicts and deposits that went to the database together.", Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}),
		commitTime: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "verifierd_commit_seconds", Help: "Time that a group's transaction took.", Buckets: seconds,
		}, []string{"outcome"}),
	}
}

// Verdict counts a committed verdict. The reason is empty for an accept.
func (t *Telemetry) Verdict(reason api.Reason) {
	if t != nil {
		t.verdicts.WithLabelValues(cmp.Or(string(reason), "accepted")).Inc()
	}
}

// PolicyFailures counts the policy failures of a committed verdict.
func (t *Telemetry) PolicyFailures(failures []api.PolicyFailure) {
	if t == nil {
		return
	}
	for _, failure := range failures {
		t.policyFailures.WithLabelValues(failure.Policy, failure.Rule, string(failure.Mode)).Inc()
	}
}

// UnstoredRejection counts a rejection that was not stored, because its consumer was over
// its budget.
func (t *Telemetry) UnstoredRejection(reason api.Reason) {
	if t != nil {
		t.unstored.WithLabelValues(string(reason)).Inc()
	}
}

// WebhookAttempt counts an attempt that left a delivery in this state.
func (t *Telemetry) WebhookAttempt(state api.DeliveryState) {
	if t != nil {
		t.webhookAttempts.WithLabelValues(string(state)).Inc()
	}
}

// Commit records the size, duration and outcome of one group commit.
func (t *Telemetry) Commit(size int, took time.Duration, err error) {
	if t == nil {
		return
	}
	outcome := "committed"
	if err != nil {
		outcome = "failed"
	}
	t.groupSize.Observe(float64(size))
	t.commitTime.WithLabelValues(outcome).Observe(took.Seconds())
}

// Middleware counts and traces the requests of a chi router.
func (t *Telemetry) Middleware(next http.Handler) http.Handler {
	if t == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		answer := &statusWriter{ResponseWriter: w, status: http.StatusOK}
		r, span := t.startRequest(r)
		defer func() { // Deferring this records an aborted response too.
			method, route := "other", "unmatched"
			pattern := chi.RouteContext(r.Context()).RoutePattern()
			if pattern != "" {
				method, route = r.Method, pattern // chi matches only the standard methods, so the label is bounded.
			}
			t.requests.WithLabelValues(method, route, strconv.Itoa(answer.status)).Inc()
			if answer.status != http.StatusServiceUnavailable { // Quick refusals would make an overloaded replica look fast.
				t.latency.WithLabelValues(method, route).Observe(time.Since(start).Seconds())
			}
			endRequest(span, r, pattern, answer.status)
		}()
		next.ServeHTTP(answer, r)
	})
}

// A statusWriter records the status of a response.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (s *statusWriter) WriteHeader(status int) {
	s.status = status
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusWriter) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// NewRegistry returns a Prometheus registry that has the metrics of the Go runtime and the process.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}
