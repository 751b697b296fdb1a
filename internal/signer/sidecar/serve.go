package sidecar

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/verifierd/verifierd/internal/server/httpserve"
	"github.com/verifierd/verifierd/internal/server/reload"
)

const (
	// MaxPartnerTimeout is the longest that a partner's timeout may be.
	MaxPartnerTimeout = time.Minute

	progressTimeout = httpserve.ProgressTimeout
	// drainTimeout lets a request that waits for a partner be answered before a stop.
	drainTimeout = httpserve.ReadTimeout + MaxPartnerTimeout + 5*time.Second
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
	if listeners.Partners != nil && listeners.Certificate == nil {
		return errors.New("the partner listener needs a certificate")
	}
	group, ctx := errgroup.WithContext(ctx)
	start := func(listener net.Listener, handler http.Handler, certificate *reload.Certificate) {
		server := httpserve.Server{
			Listener: listener, Handler: handler, Certificate: certificate,
			MaxConnections: maxConnections, DrainTimeout: drainTimeout, Log: s.log,
		}
		group.Go(func() error { return server.Run(ctx) })
	}
	start(listeners.Local, s.LocalHandler(), nil)
	if listeners.Metrics != nil {
		start(listeners.Metrics, s.MetricsHandler(), nil)
	}
	if listeners.Partners != nil {
		start(listeners.Partners, s.PartnerHandler(), listeners.Certificate)
	}
	group.Go(func() error {
		s.reloadFiles(ctx, listeners.Certificate)
		return nil
	})
	return group.Wait()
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
