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
)

const (
	// MaxPartnerTimeout is the longest that a partner's timeout may be. The server's own
	// timeouts allow for it, so that a request that waited can still be answered.
	MaxPartnerTimeout = time.Minute

	headerTimeout  = 5 * time.Second
	readTimeout    = 30 * time.Second
	requestTimeout = readTimeout + MaxPartnerTimeout + 5*time.Second
	// idleTimeout is longer than the idle timeout of a partner's client, so that the
	// client is the one to close a connection.
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 16 << 10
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

// ListenPartners opens the partner listener, which speaks only TLS.
func ListenPartners(address string, certificate tls.Certificate) (net.Listener, error) {
	resolved, err := resolve(address)
	if err != nil {
		return nil, err
	}
	return tls.Listen("tcp", resolved.String(), &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12})
}

// Serve handles requests until ctx is done or a listener fails, and then waits for
// the requests in flight to finish. The partner listener may be nil.
func (s *Sidecar) Serve(ctx context.Context, local, partners net.Listener) error {
	group, ctx := errgroup.WithContext(ctx)
	start := func(listener net.Listener, handler http.Handler) {
		server := &http.Server{
			Handler:           handler,
			ReadHeaderTimeout: headerTimeout,
			ReadTimeout:       readTimeout,
			WriteTimeout:      requestTimeout,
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
			drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
			defer cancel()
			return server.Shutdown(drain)
		})
	}
	start(local, s.LocalHandler())
	if partners != nil {
		start(partners, s.PartnerHandler())
	}
	return group.Wait()
}
