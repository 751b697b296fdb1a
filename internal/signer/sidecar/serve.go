package sidecar

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/reload"
)

const (
	// MaxPartnerTimeout is the longest that a partner's timeout may be.
	MaxPartnerTimeout = time.Minute

	headerTimeout = 5 * time.Second
	// progressTimeout is how long a peer may take to send or read each chunk of a body.
	progressTimeout = 10 * time.Second
	// readTimeout limits a body that no handler reads.
	readTimeout = 30 * time.Second
	// drainTimeout lets a request that waits for a partner be answered before a stop.
	drainTimeout = readTimeout + MaxPartnerTimeout + 5*time.Second
	// idleTimeout is longer than the idle timeout of a partner's client, so that the
	// client is the one to close a connection.
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 16 << 10
	// maxConnections limits each listener.
	maxConnections = 2048

	reloadInterval = time.Second
)

// resolve resolves a listen address. It replaces the resolver's error, which quotes
// the address, because a mistaken setting may be a URL with a password in it.
func resolve(address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, errors.New("the address must be HOST:PORT, with a host that resolves and a port up to 65535")
	}
	return resolved, nil
}

// Loopback resolves the address for the local listener. It returns an error unless
// that is a loopback address, because the token and the outputs are sent
// unencrypted.
func Loopback(address string) (string, error) {
	resolved, err := resolve(address)
	if err != nil {
		return "", err
	}
	if !resolved.IP.IsLoopback() {
		return "", fmt.Errorf("%s is not a loopback address: run the sidecar beside its agent, on one host or in one pod", address)
	}
	return resolved.String(), nil
}

// ListenLocal opens the listener for the deployer's own agents. The address must
// pass [Loopback].
func ListenLocal(address string) (net.Listener, error) {
	loopback, err := Loopback(address)
	if err != nil {
		return nil, err
	}
	return net.Listen("tcp", loopback)
}

// Listen opens the partner listener or the metrics listener, which may have any address.
func Listen(address string) (net.Listener, error) {
	resolved, err := resolve(address)
	if err != nil {
		return nil, err
	}
	return net.Listen("tcp", resolved.String())
}

// Listeners are the TCP listeners that a sidecar serves. Only Local is required.
type Listeners struct {
	Local, Metrics, Partners net.Listener
	// Certificate is required with Partners, which speaks only TLS.
	Certificate *reload.Certificate
}

// Serve handles requests until ctx is done or a listener fails, and then waits for
// the requests in flight to finish. Meanwhile it reloads the tokens and the certificate.
func (s *Sidecar) Serve(ctx context.Context, listeners Listeners) error {
	group, ctx := errgroup.WithContext(ctx)
	start := func(listener net.Listener, handler http.Handler) {
		server := &http.Server{
			Handler:           handler,
			ConnContext:       admission.ConnContext,
			ReadHeaderTimeout: headerTimeout,
			ReadTimeout:       readTimeout,
			IdleTimeout:       idleTimeout,
			MaxHeaderBytes:    maxHeaderBytes,
			ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelInfo),
		}
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
		group.Go(func() error {
			<-ctx.Done()
			drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
			defer cancel()
			return server.Shutdown(drain)
		})
	}
	start(limited(listeners.Local), s.LocalHandler())
	if listeners.Metrics != nil {
		start(limited(listeners.Metrics), s.MetricsHandler())
	}
	if listeners.Partners != nil {
		config := &tls.Config{GetCertificate: listeners.Certificate.Get, MinVersion: tls.VersionTLS12}
		start(tls.NewListener(limited(listeners.Partners), config), s.PartnerHandler())
	}
	group.Go(func() error {
		s.reloadFiles(ctx, listeners.Certificate)
		return nil
	})
	return group.Wait()
}

func limited(listener net.Listener) net.Listener {
	return &admission.Listener{Listener: listener, MaxConnections: maxConnections, WriteTimeout: progressTimeout}
}

// reloadFiles rereads the tokens, and the certificate if there is one, until ctx is done.
func (s *Sidecar) reloadFiles(ctx context.Context, certificate *reload.Certificate) {
	for ticks := time.Tick(reloadInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		changed, err := s.tokens.Reload()
		s.metrics.noteReload("tokens", err)
		if changed {
			s.log.Info("reloaded the tokens", "count", len(s.tokens.Current().byHash))
		}
		if certificate != nil {
			s.metrics.noteReload("certificate", certificate.Reload())
		}
	}
}
