package server

import (
	"context"

	"github.com/verifierd/verifierd/internal/server/guard"
	"github.com/verifierd/verifierd/internal/telemetry"
)

// GuardConfig configures [RunGuard].
type GuardConfig struct {
	guard.Options
	// MetricsListen is empty if there is no metrics listener.
	Listen, MetricsListen   string
	TLSCertFile, TLSKeyFile string
}

// RunGuard serves a guard, under the same limits on connections as a replica, until ctx ends.
// It then waits for the requests in flight.
func RunGuard(ctx context.Context, config GuardConfig) error {
	certificate, err := loadCertificate(&Config{TLSCertFile: config.TLSCertFile, TLSKeyFile: config.TLSKeyFile, Log: config.Log})
	if err != nil {
		return err
	}
	if certificate != nil {
		certificate.files.OnRenewal = nil // A guard has no data directory to publish it in.
		go everySecond(certificate.renew)(ctx)
	}
	tracer, stopTracing, err := telemetry.TracerFromEnvironment(ctx, "verifierd-guard", config.Log)
	if err != nil {
		return err
	}
	defer stopTracing()
	config.Tracer = tracer
	handler, err := guard.New(config.Options)
	if err != nil {
		return err
	}
	public, err := listen(config.Listen, "--listen", certificate)
	if err != nil {
		return err
	}
	defer public.close()
	serveFailed := make(chan error, 2)
	if config.MetricsListen != "" {
		metrics, err := listen(config.MetricsListen, "--metrics-listen", nil)
		if err != nil {
			return err
		}
		defer metrics.close()
		metrics.serve(newHTTPServer(handler.MetricsHandler(), config.Log), serveFailed)
		config.Log.Info("serving metrics", "at", metrics.localURL()+"/metrics")
	}
	public.serve(newHTTPServer(handler, config.Log), serveFailed)
	config.Log.Info("listening", "url", public.localURL(), "upstream", config.Upstream)

	select {
	case <-ctx.Done():
	case err = <-serveFailed:
	}
	public.drain(ctx, config.Log)
	return err
}
