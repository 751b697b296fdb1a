package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
)

const (
	// VerdictHeader gives the accept's id to the upstream, and to the sender with the response.
	VerdictHeader = "Verifierd-Verdict"
	// DeployerHeader gives the leaf's deployer to the upstream. It is percent-encoded, because
	// a header would lose the spaces around a name, and so turn it into another.
	DeployerHeader = "Verifierd-Deployer"

	// idleTimeout is shorter than common servers keep an idle connection. A request is never
	// sent again, so it must not meet a connection that the upstream is closing.
	idleTimeout            = time.Second
	maxResponseHeaderBytes = 64 << 10
)

// An upstream is the service behind the guard.
type upstream struct {
	url            *url.URL
	timeout        time.Duration
	forwardHeaders []string
	// When a reused connection fails, net/http sends a request without a body again, and the
	// upstream could act twice. Such requests use singleUse, which reuses no connection.
	pooled, singleUse *http.Transport
	log               *slog.Logger
}

func newUpstream(options *Options) (*upstream, error) {
	location, err := parseUpstream(options.Upstream)
	if err != nil {
		return nil, err
	}
	forwardHeaders, err := canonicalHeaders(options.ForwardHeaders)
	if err != nil {
		return nil, err
	}
	pooled := &http.Transport{
		TLSClientConfig:        &tls.Config{RootCAs: options.UpstreamRoots},
		DisableCompression:     true,
		MaxIdleConnsPerHost:    1024,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxResponseHeaderBytes,
	}
	singleUse := pooled.Clone()
	singleUse.DisableKeepAlives = true
	return &upstream{
		url:            location,
		timeout:        options.UpstreamTimeout,
		forwardHeaders: forwardHeaders,
		pooled:         pooled,
		singleUse:      singleUse,
		log:            options.Log,
	}, nil
}

// newRequest returns a request to the upstream with r's method and target, and nothing else
// of r.
func (u *upstream) newRequest(r *http.Request) *http.Request {
	path, query, hasQuery := strings.Cut(r.RequestURI, "?")
	if path == "/" {
		path = u.url.EscapedPath()
	} else {
		path = strings.TrimSuffix(u.url.EscapedPath(), "/") + path
	}
	// net/http sends Opaque as it is spelt, where it would encode a Path again.
	location := &url.URL{Scheme: u.url.Scheme, Host: u.url.Host, Opaque: path, RawQuery: query, ForceQuery: hasQuery}
	return &http.Request{Method: r.Method, URL: location, Header: http.Header{}}
}

func (u *upstream) forwardUnverified(w http.ResponseWriter, r *http.Request) error {
	if err := u.send(r.Context(), w, u.newRequest(r), ""); err != nil {
		u.log.Debug("the upstream did not answer an unverified request", "error", err)
		return api.Problemf(statusOf(err), "the service did not answer")
	}
	return nil
}

// forwardAccepted sends a request that [client.Client.Admit] returned, exactly once.
func (u *upstream) forwardAccepted(ctx context.Context, w http.ResponseWriter, verified *http.Request, deployer string) error {
	verdict := client.AcceptFrom(verified.Context()).ID.String()
	request := u.newRequest(verified)
	request.Body = verified.Body
	request.ContentLength = verified.ContentLength
	for _, name := range slices.Concat(u.forwardHeaders, []string{"Content-Type", "Idempotency-Key"}) {
		if values, ok := verified.Header[name]; ok {
			request.Header[name] = values
		}
	}
	request.Header.Set(VerdictHeader, verdict)
	request.Header.Set(DeployerHeader, url.PathEscape(deployer))
	if err := u.send(ctx, w, request, verdict); err != nil {
		u.log.Error("the upstream did not answer an accepted request", "verdict", verdict, "error", err)
		w.Header().Set(VerdictHeader, verdict)
		return api.Problemf(statusOf(err), "the message was accepted and is spent (verdict %s), but the service did not answer, and may or may not have acted", verdict)
	}
	return nil
}

// send sends a request and relays its response. It returns an error if there is no response.
// If the response breaks off, it aborts the sender's connection.
func (u *upstream) send(ctx context.Context, w http.ResponseWriter, request *http.Request, verdict string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, u.timeout)
	defer cancel()
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	proxy := httputil.ReverseProxy{
		Transport: u.pooled,
		Rewrite: func(r *httputil.ProxyRequest) {
			// ReverseProxy has edited the query and the forwarding headers of its copy.
			r.Out.URL = request.URL
			r.Out.Header = request.Header
		},
		ModifyResponse: func(response *http.Response) error {
			response.Header.Del(VerdictHeader)
			if verdict != "" {
				response.Header.Set(VerdictHeader, verdict)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
		ErrorLog:     slog.NewLogLogger(u.log.Handler(), slog.LevelWarn),
	}
	if request.ContentLength == 0 {
		proxy.Transport = u.singleUse
	}
	proxy.ServeHTTP(w, request.WithContext(ctx))
	return err
}

func statusOf(err error) int {
	if errors.Is(err, context.DeadlineExceeded) {
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}
