// Package httpserve runs the HTTP listeners of the programs that stand beside an agent or
// a service, with one set of limits on connections and slow peers.
package httpserve

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/reload"
)

const (
	// ProgressTimeout is how long a peer may take to send or read each chunk of a body.
	ProgressTimeout = 10 * time.Second
	// ReadTimeout limits a body that no handler reads.
	ReadTimeout = 30 * time.Second

	headerTimeout = 5 * time.Second
	// idleTimeout is longer than the idle timeout of our clients, so that the client is the
	// one to close a connection.
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 16 << 10
)

// A Server serves one listener.
type Server struct {
	Listener net.Listener
	Handler  http.Handler
	// Certificate, if set, makes the listener speak only TLS.
	Certificate    *reload.Certificate
	MaxConnections int
	// DrainTimeout is how long the requests in flight may take to finish after a stop.
	DrainTimeout time.Duration
	Log          *slog.Logger
}

// Run handles requests until ctx is done or the listener fails, and then waits for the
// requests in flight. If they outlast DrainTimeout, it closes their connections and returns
// [context.DeadlineExceeded].
func (s Server) Run(ctx context.Context) error {
	var listener net.Listener = &admission.Listener{Listener: s.Listener, MaxConnections: s.MaxConnections, WriteTimeout: ProgressTimeout}
	if s.Certificate != nil {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: s.Certificate.Get, MinVersion: tls.VersionTLS12})
	}
	server := &http.Server{
		Handler:           s.Handler,
		ConnContext:       admission.ConnContext,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       ReadTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelInfo),
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.DrainTimeout)
	defer cancel()
	return errors.Join(err, server.Shutdown(drain))
}
