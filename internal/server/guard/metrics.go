package guard

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/telemetry"
)

// An outcome says how far a request got. It tells the guard's statuses from the upstream's.
type outcome string

const (
	refused    outcome = "refused" // The verifier was not asked.
	rejected   outcome = "rejected"
	noVerdict  outcome = "no_verdict"
	accepted   outcome = "accepted"
	unverified outcome = "unverified"
)

// outcomeOf returns the outcome of a request that [client.Client.Admit] did not admit.
func outcomeOf(problem *api.Problem) outcome {
	switch problem.Status {
	case http.StatusUnprocessableEntity, http.StatusTooManyRequests:
		return rejected
	case http.StatusServiceUnavailable:
		return noVerdict
	}
	return refused
}

// metrics are the guard's Prometheus metrics. No label holds text that a sender chose.
type metrics struct {
	registry  *prometheus.Registry
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

func newMetrics(gate *admission.Gate) *metrics {
	registry := telemetry.NewRegistry()
	add := promauto.With(registry)
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "verifierd_guard_requests_in_flight", Help: "Requests admitted and not yet answered."},
		func() float64 { return float64(gate.Usage().Requests) })
	return &metrics{
		registry: registry,
		requests: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_guard_requests_total", Help: "Requests answered.",
		}, []string{"route", "outcome", "status"}),
		durations: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "verifierd_guard_request_seconds", Help: "Time from a request's headers to the end of its response.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 19),
		}, []string{"route", "outcome"}),
	}
}

func (m *metrics) observe(e *exchange, took time.Duration) {
	route := cmp.Or(e.route, "unmatched")
	m.requests.WithLabelValues(route, string(e.outcome), strconv.Itoa(e.status)).Inc()
	m.durations.WithLabelValues(route, string(e.outcome)).Observe(took.Seconds())
}

// MetricsHandler serves GET /metrics, and GET /healthz, which shows only that the guard runs.
func (g *Guard) MetricsHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(g.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	return mux
}
