package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/textfile"
)

const connectTimeout = 10 * time.Second

// An upstream is an opened [Upstream]. It never follows a redirect, which would send a
// request to an address that the configuration does not name.
type upstream struct {
	url       *url.URL
	token     string
	transport *http.Transport
}

// openUpstream checks a server's settings and reads its files. Errors call it setting.
func (p *Proxy) openUpstream(setting string, config Upstream) (*upstream, error) {
	address, err := parseURL(setting+".url", config.URL)
	if err != nil {
		return nil, err
	}
	u := &upstream{url: address, transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 64,
		// Node.js closes an idle connection after five seconds. A request that crossed with
		// that would fail, and could not be sent again.
		IdleConnTimeout: 4 * time.Second,
	}}
	u.transport.TLSClientConfig, err = p.trust(setting+".ca_file", config.CAFile)
	if err != nil {
		return nil, err
	}
	if config.TokenFile != "" {
		u.token, err = p.readToken(setting+".token_file", config.TokenFile)
	}
	return u, err
}

// parseURL reads a URL setting. Its error does not quote the text, which may hold a password.
func parseURL(setting, text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" || address.User != nil || strings.ContainsAny(text, "?#") {
		return nil, fmt.Errorf("%s must look like https://host[:port][/path]", setting)
	}
	return address, nil
}

// trust returns the TLS configuration that trusts the certificates in a file, or the
// system's if the file is not set.
func (p *Proxy) trust(setting string, file File) (*tls.Config, error) {
	if file == "" {
		return new(tls.Config), nil
	}
	roots, err := connection.ReadCertificates(setting, p.config.Path(file))
	return &tls.Config{RootCAs: roots}, err
}

func (p *Proxy) readToken(setting string, file File) (string, error) {
	if file == "" {
		return "", fmt.Errorf("%s is missing", setting)
	}
	return textfile.ParseSetting(setting, p.config.Path(file), func(text []byte) (string, error) {
		return textfile.ParseToken(string(text))
	})
}

// send makes one request with the given headers, which it may change. The caller must close
// the response's body.
func (u *upstream) send(ctx context.Context, method, address string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	if method != http.MethodPost && len(body) > 0 {
		// When a reused connection fails, net/http sends a GET again if it can read the body again.
		request.GetBody = nil
	}
	if u.token != "" {
		header.Set("Authorization", "Bearer "+u.token)
	}
	response, err := u.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("call %s: %w", request.URL.Host, err)
	}
	return response, nil
}

// readResponse returns a response's body, or an error if it is over limits.body_bytes.
func (p *Proxy) readResponse(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, p.limits.BodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errkind.TooLarge.Errorf("the response is over %d bytes, which is limits.body_bytes", p.limits.BodyBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("read the response: %w", err)
	}
	return body, nil
}

// withheldHeaders describe the agent's own connection or body, or carry its trace.
var withheldHeaders = []string{
	"Accept-Encoding", "Connection", "Content-Encoding", "Content-Length", "Expect", "Keep-Alive",
	"Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	"Baggage", "Traceparent", "Tracestate",
}

// outwardHeaders returns the headers of an agent's call that may leave the proxy, with the
// traceparent of the proxy's own span in ctx. The turn is nil for a call that needs none.
//
// Tracing libraries copy a trace id into headers of many names, so a header is also removed
// if it holds the turn's id.
func outwardHeaders(ctx context.Context, t *turn, header http.Header) http.Header {
	outward := http.Header{}
	for name, values := range header {
		isSecret := t != nil && slices.ContainsFunc(values, t.isNamedIn)
		if !isSecret && !slices.Contains(withheldHeaders, name) && !strings.HasPrefix(name, "Verifierd-") {
			outward[name] = slices.Clone(values)
		}
	}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(outward))
	return outward
}
