package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/verifierd/verifierd/internal/server/admission"
)

const (
	// maxConnections is twice the requests that can be admitted at once.
	maxConnections = 4096
	// writeTimeout is how long a peer may take to read each chunk of a response. It is long
	// because the kernel frees space in a send buffer only in large steps.
	writeTimeout = time.Minute
)

// A port is a listener and, once serve has been called, the HTTP server on it.
type port struct {
	*admission.Listener
	certificate *certificate // nil without TLS
	server      *http.Server
}

func listen(address, flag string, certificate *certificate) (*port, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen; choose another address with %s: %w", flag, err)
	}
	limited := &admission.Listener{Listener: listener, MaxConnections: maxConnections, WriteTimeout: writeTimeout}
	return &port{Listener: limited, certificate: certificate}, nil
}

// serve starts the server in the background, and sends its final error to ended.
func (p *port) serve(server *http.Server, ended chan<- error) {
	p.server = server
	go func() { ended <- server.Serve(p.withTLS()) }()
}

// withTLS returns the listener, wrapped in TLS if the port has a certificate.
//
// It offers only HTTP/1.1. Under HTTP/2, a limit on connections would limit neither
// requests nor buffers, and a body that waits for memory would stall the other streams on
// its connection.
func (p *port) withTLS() net.Listener {
	if p.certificate == nil {
		return p.Listener
	}
	return tls.NewListener(p.Listener, &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}, GetCertificate: p.certificate.get})
}

func newHTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		ConnContext:       admission.ConnContext,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		// This limits a body that no handler reads. Handlers that read one set their own deadlines.
		ReadTimeout: 20 * time.Second,
	}
}

// NewHTTPServer returns a server for the replica's handler, with the timeouts and
// limits that production uses.
func (r *Replica) NewHTTPServer() *http.Server { return newHTTPServer(r.Handler, r.config.Log) }

// drain stops taking requests, and waits up to drainTimeout for those in flight.
func (p *port) drain(ctx context.Context, log *slog.Logger) {
	log.Info("draining")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if p.server.Shutdown(ctx) != nil {
		log.Warn("some requests did not finish in time, and were cut off")
		p.close()
	}
}

// close closes the listener and every connection that is still open.
func (p *port) close() {
	if p.server != nil {
		_ = p.server.Close()
	}
	_ = p.Close()
}

// localURL returns the URL at which a program on this machine reaches the port.
func (p *port) localURL() string {
	local := *p.Addr().(*net.TCPAddr)
	if local.IP.IsUnspecified() {
		local.IP = net.IPv4(127, 0, 0, 1)
	}
	if p.certificate != nil {
		return "https://" + local.String()
	}
	return "http://" + local.String()
}
