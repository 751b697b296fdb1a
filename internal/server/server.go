// Package server puts the service together, and runs it until it is told to stop.
package server

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/telemetry"
	"github.com/verifierd/verifierd/internal/verify"
)

// drainTimeout bounds the wait for requests in flight. It is under the 30 s
// that orchestrators allow by default.
const drainTimeout = 25 * time.Second

// Config is what serve's flags set.
type Config struct {
	Listen string
	// MetricsListen is empty for no metrics, and the TLS files for plain HTTP.
	MetricsListen, TLSCertFile, TLSKeyFile string
	DataDir                                datadir.Dir
	// DatabaseURL is empty for a PostgreSQL of our own, in DataDir.
	DatabaseURL string
	// AdminToken is the first admin token, or empty for a random one.
	AdminToken string
	// LogKeyFile is empty for the one in DataDir.
	LogKeyFile string
	Limits     verify.Limits
	Log        *slog.Logger
	// Retention is zero to keep evidence for ever.
	Retention time.Duration
	// Continuity is zero for the defaults. Run sets its StateDir for the embedded database.
	Continuity continuity.Options
	// Admission is zero for the default limits.
	Admission admission.Limits
	// Telemetry is nil if there are neither metrics nor traces. Run sets it.
	Telemetry *telemetry.Telemetry
	// Now replaces time.Now if it is set.
	Now func() time.Time
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) (err error) {
	// First, so that a bad certificate or a port in use is reported before anything else is started.
	certificate, err := loadCertificate(&config)
	if err != nil {
		return err
	}
	public, err := listen(config.Listen, "--listen", certificate)
	if err != nil {
		return err
	}
	defer public.close()
	var metrics *port
	if config.MetricsListen != "" {
		if metrics, err = listen(config.MetricsListen, "--metrics-listen", nil); err != nil {
			return err
		}
		defer metrics.close()
	}
	tracer, stopTracing, err := telemetry.TracerFromEnvironment(ctx, config.Log)
	if err != nil {
		return err
	}
	defer stopTracing()
	if metrics != nil || tracer != nil {
		config.Telemetry = telemetry.New(tracer)
	}

	var databaseEnded <-chan struct{}
	if config.DatabaseURL == "" {
		database, startErr := embedded.Start(ctx, string(config.DataDir), config.Log)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, database.Stop()) }()
		config.DatabaseURL, databaseEnded = database.URL(), database.Done()
		stateDir, stateErr := config.DataDir.StateDir()
		if stateErr != nil {
			config.Log.Warn("no high-water mark is kept, so a rollback of the data directory may go unnoticed: set XDG_STATE_HOME", "error", stateErr)
		}
		config.Continuity.StateDir = stateDir
	}
	replica, err := Open(ctx, &config)
	if err != nil {
		return err
	}
	defer replica.Close()

	replica.limitMemory()
	if certificate != nil {
		certificate.publish()
		replica.inBackground(everySecond(certificate.renew))
	}
	serveFailed := make(chan error, 2)
	if metrics != nil {
		metrics.serve(newHTTPServer(replica.metricsHandler(public), config.Log), serveFailed)
		config.Log.Info("serving metrics", "at", metrics.localURL()+"/metrics")
	}
	server := replica.NewHTTPServer()
	public.serve(server, serveFailed)
	defer announce(&config, public.localURL())()

	select {
	case <-ctx.Done():
	case <-databaseEnded: // stopping it says why
	case err = <-serveFailed:
	}
	config.Log.Info("draining")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(drain) != nil {
		config.Log.Warn("some requests did not finish in time, and were cut off")
		public.close()
	}
	return err
}

func announce(config *Config, url string) (withdraw func()) {
	withdraw, err := config.DataDir.Announce(url)
	if err != nil {
		config.Log.Warn("local commands will need VERIFIERD_URL", "error", err)
	}
	config.Log.Info("listening", "url", url, "data_dir", config.DataDir)
	return withdraw
}
