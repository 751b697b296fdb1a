// Package telemetry counts and traces what a replica does. No label, span name
// or attribute ever holds text that a caller supplied.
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

// Telemetry is one replica's metrics and traces. A nil one records nothing.
type Telemetry struct {
	// Registry takes further collectors, and is what to serve.
	Registry *prometheus.Registry

	tracer     trace.Tracer // nil if tracing is off
	requests   *prometheus.CounterVec
	latency    *prometheus.HistogramVec
	verdicts   *prometheus.CounterVec
	groupSize  prometheus.Histogram
	commitTime *prometheus.HistogramVec
}

// New returns telemetry whose counts are zero. The tracer may be nil.
func New(tracer trace.Tracer) *Telemetry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add, seconds := promauto.With(registry), prometheus.ExponentialBuckets(0.00025, 2, 17)
	return &Telemetry{
		Registry: registry, tracer: tracer,
		requests: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_requests_total", Help: "Requests answered.",
		}, []string{"method", "route", "status"}),
		latency: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "verifierd_request_seconds", Help: "Time from a request's headers to the end of its answer, less those that got a 503.", Buckets: seconds,
		}, []string{"method", "route"}),
		verdicts: add.NewCounterVec(prometheus.CounterOpts{
			Name: "verifierd_verdicts_total", Help: "Verdicts committed, by the reason for rejection or \"accepted\".",
		}, []string{"reason"}),
		groupSize: add.NewHistogram(prometheus.HistogramOpts{
			Name: "verifierd_commit_group_size", Help: "Verdicts and deposits that went to the database together.", Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}),
		commitTime: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "verifierd_commit_seconds", Help: "Time that a group's transaction took.", Buckets: seconds,
		}, []string{"outcome"}),
	}
}

// Verdict counts a verdict. An accept has no reason.
func (t *Telemetry) Verdict(reason api.Reason) {
	if t != nil {
		t.verdicts.WithLabelValues(cmp.Or(string(reason), "accepted")).Inc()
	}
}

// Commit records a group's transaction.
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
		start, answer := time.Now(), &statusWriter{ResponseWriter: w, status: http.StatusOK}
		r, span := t.startRequest(r)
		defer func() { // also for an answer that is aborted
			method, route := "other", "unmatched"
			if pattern := chi.RouteContext(r.Context()).RoutePattern(); pattern != "" {
				method, route = r.Method, pattern // chi matches only the standard methods
			}
			t.requests.WithLabelValues(method, route, strconv.Itoa(answer.status)).Inc()
			if answer.status != http.StatusServiceUnavailable { // quick refusals would make overload look fast
				t.latency.WithLabelValues(method, route).Observe(time.Since(start).Seconds())
			}
			endRequest(span, method, route, answer.status)
		}()
		next.ServeHTTP(answer, r)
	})
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (s *statusWriter) WriteHeader(status int) {
	s.status = status
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusWriter) Unwrap() http.ResponseWriter { return s.ResponseWriter }
