package server

import (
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
	// readerPatience is long because the kernel makes room for a writer only in large steps.
	readerPatience = time.Minute
)

// A port is a listener, and the server on it once there is one.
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
	return &port{Listener: &admission.Listener{Listener: listener, MaxConnections: maxConnections, Patience: readerPatience}, certificate: certificate}, nil
}

func (p *port) serve(server *http.Server, listener net.Listener, ended chan<- error) {
	p.server = server
	go func() { ended <- server.Serve(listener) }()
}

// secured speaks HTTP/1.1 alone. Under HTTP/2, a bound on connections would bound
// neither requests nor buffers, and a body that waits for room would stall its neighbours.
func (p *port) secured() net.Listener {
	if p.certificate == nil {
		return p.Listener
	}
	return tls.NewListener(p.Listener, &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}, GetCertificate: p.certificate.get})
}

func newHTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, ConnContext: admission.ConnContext, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ReadTimeout: 20 * time.Second, // for a body that no handler reads; those that do extend it
	}
}

// HTTPServer returns the replica's server, and the listener for it to serve in place of the given one.
func (r *Replica) HTTPServer(listener net.Listener) (*http.Server, net.Listener) {
	server := newHTTPServer(r.Handler, r.config.Log)
	return server, admission.NewDoor(listener, server, r.API.Refusal())
}

// close cuts off whatever is still open.
func (p *port) close() {
	if p.server != nil {
		_ = p.server.Close()
	}
	_ = p.Close()
}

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
