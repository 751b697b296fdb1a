package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/verifierd/verifierd/internal/server/httpserve"
	"github.com/verifierd/verifierd/internal/server/reload"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
)

const (
	// drainTimeout is how long a stop waits for the callers that the agent is serving.
	drainTimeout   = 25 * time.Second
	reloadInterval = time.Second
)

// Listeners are the proxy's open ports. Outbound and Metrics are nil unless they are configured.
type Listeners struct {
	Inbound, Outbound, Metrics net.Listener

	certificate *reload.Certificate
}

// Listen opens the configured listeners. The caller must pass them to [Proxy.Serve].
func (p *Proxy) Listen() (*Listeners, error) {
	listeners := new(Listeners)
	inbound := &p.config.Inbound
	var err error
	if inbound.TLSCert != "" {
		chain := reload.File{Setting: "inbound.tls_cert", Path: p.config.Path(inbound.TLSCert)}
		key := reload.File{Setting: "inbound.tls_key", Path: p.config.Path(inbound.TLSKey)}
		listeners.certificate, err = reload.LoadCertificate(chain, key, p.log)
		if err != nil {
			return nil, err
		}
	}
	var opened []net.Listener
	for _, port := range []struct {
		setting, address string
		listen           func(string) (net.Listener, error)
		listener         *net.Listener
	}{
		{"inbound.listen", inbound.Listen, sidecar.Listen, &listeners.Inbound},
		{"outbound.listen", p.config.Outbound.Listen, sidecar.ListenLocal, &listeners.Outbound},
		{"metrics_listen", p.config.MetricsListen, sidecar.Listen, &listeners.Metrics},
	} {
		if port.address == "" {
			continue
		}
		listener, err := port.listen(port.address)
		if err != nil {
			for _, listener := range opened {
				_ = listener.Close()
			}
			return nil, fmt.Errorf("%s: %w", port.setting, err)
		}
		*port.listener = listener
		opened = append(opened, listener)
	}
	return listeners, nil
}

// InboundURL returns the inbound listener's own address.
func (l *Listeners) InboundURL() string {
	if l.certificate != nil {
		return "https://" + l.Inbound.Addr().String()
	}
	return "http://" + l.Inbound.Addr().String()
}

// Serve handles requests until ctx is done or a listener fails. It then lets the callers in
// flight get their answers, while it still serves the calls that the agent makes for them.
func (p *Proxy) Serve(ctx context.Context, listeners *Listeners) error {
	group, ctx := errgroup.WithContext(ctx)
	drained, stopTheRest := context.WithCancel(context.WithoutCancel(ctx))
	run := func(ctx context.Context, server httpserve.Server) error {
		server.MaxConnections = 8 * p.limits.OpenTurns
		server.Log = p.log
		if err := server.Run(ctx); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return nil // A stream may last for ever, so it is no failure that one had to be cut.
	}
	group.Go(func() error {
		defer stopTheRest()
		return run(ctx, httpserve.Server{Listener: listeners.Inbound, Handler: p.inboundRouter, Certificate: listeners.certificate, DrainTimeout: drainTimeout})
	})
	if listeners.Outbound != nil {
		group.Go(func() error {
			return run(drained, httpserve.Server{Listener: listeners.Outbound, Handler: refuseBrowsers(p.outboundRouter)})
		})
	}
	if listeners.Metrics != nil {
		group.Go(func() error {
			return run(drained, httpserve.Server{Listener: listeners.Metrics, Handler: p.metricsHandler()})
		})
	}
	if listeners.certificate != nil {
		group.Go(func() error {
			for ticks := time.Tick(reloadInterval); ctx.Err() == nil; <-ticks {
				_ = listeners.certificate.Reload() // It logs a failure, and keeps the last good certificate.
			}
			return nil
		})
	}
	return group.Wait()
}

// refuseBrowsers keeps a web page from using a loopback listener that takes no token.
func refuseBrowsers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Origin") != "" {
			http.Error(w, "this listener takes no token, so it does not serve web pages: the request has an Origin header", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (p *Proxy) metricsHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	return mux
}
