// Package client calls a verifierd service.
//
// It fails closed: [Client.Verify] returns a nil error only for an accept of
// the leaf that was sent, and a rejection is a [*Rejection] error.
// [Client.Require] guards an HTTP handler, and [Client.NewReader] a stream.
package client

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"
)

const (
	defaultAttempts = 5
	defaultTimeout  = time.Minute
	// idleConnections is far above net/http's two, with which concurrent
	// callers would open a connection for nearly every request.
	idleConnections = 1024
)

// Client calls one service with one token. Share it between goroutines.
type Client struct {
	base          string
	authorization string
	http          *http.Client
	transport     *http.Transport // the one that New made
	attempts      int
	timeout       time.Duration
}

// An Option changes a default of [New].
type Option func(*Client)

// WithTransport sends requests through your own transport, as for tracing.
func WithTransport(transport http.RoundTripper) Option {
	return func(c *Client) { c.http.Transport = transport }
}

// WithTLS configures the client's own transport, as for a private CA. One from [WithTransport] keeps its own settings.
func WithTLS(config *tls.Config) Option {
	return func(c *Client) { c.transport.TLSClientConfig = config }
}

// WithAttempts sets how often a call that is safe to repeat is sent at most. The default is 5.
func WithAttempts(attempts int) Option { return func(c *Client) { c.attempts = attempts } }

// WithTimeout bounds each attempt, or for [Client.Open] its wait for an answer. The default is a minute.
func WithTimeout(timeout time.Duration) Option { return func(c *Client) { c.timeout = timeout } }

// New returns a client of the service at baseURL, such as https://verifierd.example.com.
func New(baseURL, token string, options ...Option) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || base.User != nil || strings.ContainsAny(baseURL, "?#") {
		return nil, errors.New("the service's URL must look like https://host[:port][/prefix]")
	}
	token = strings.TrimSpace(token)
	if token == "" || strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("the token must be one line, and not empty")
	}
	c := &Client{
		base: strings.TrimRight(base.String(), "/"), authorization: "Bearer " + token,
		attempts: defaultAttempts, timeout: defaultTimeout,
		http: &http.Client{
			Transport: &http.Transport{
				Proxy:               http.ProxyFromEnvironment,
				DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
				TLSHandshakeTimeout: 10 * time.Second,
				ForceAttemptHTTP2:   true,
				MaxIdleConnsPerHost: idleConnections,
				IdleConnTimeout:     50 * time.Second, // under the minute at which balancers commonly hang up
			},
			// A redirect would take the token and the output somewhere that nobody chose.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	c.transport = c.http.Transport.(*http.Transport)
	for _, option := range options {
		option(c)
	}
	if c.attempts < 1 || c.timeout <= 0 {
		return nil, errors.New("the attempts and the timeout must be positive")
	}
	return c, nil
}

// Close releases the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }
