// Package client is the Go client of a verifierd service.
//
// It fails closed: [Client.Verify] returns a nil error only if the service accepted the
// leaf that was sent. A rejection is a [*Rejection] error, and a request that the service
// refused is an [*api.Problem]. Any other error means that the result is unknown.
//
// [Client.Require] protects an HTTP handler, and [Client.NewReader] verifies a stream.
// Calls that are safe to repeat are retried after temporary failures.
package client

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	defaultAttempts = 5
	defaultTimeout  = time.Minute
	// idleConnections is far above net/http's two, with which concurrent
	// callers would open a connection for nearly every request.
	idleConnections = 1024
)

// Client calls one service with one token. It is safe for concurrent use. Share one Client
// so that its connections are reused.
type Client struct {
	base          string
	authorization func() (string, error) // returns the header
	anonymous     bool
	http          *http.Client
	transport     *http.Transport // The default transport, which WithTLS configures.
	attempts      int
	timeout       time.Duration
}

// An Option changes a default of [New].
type Option func(*Client)

// WithTransport sends requests through the given transport, for example to trace them.
func WithTransport(transport http.RoundTripper) Option {
	return func(c *Client) { c.http.Transport = transport }
}

// WithTLS sets the TLS configuration, for example to trust a private CA. It has no effect
// on a transport given to [WithTransport].
func WithTLS(config *tls.Config) Option {
	return func(c *Client) { c.transport.TLSClientConfig = config }
}

// WithAttempts sets the maximum number of attempts for calls that are safe to repeat. The
// default is 5.
func WithAttempts(attempts int) Option { return func(c *Client) { c.attempts = attempts } }

// WithTimeout limits the duration of each attempt. For [Client.Open] it limits only the
// wait for the response headers. The default is one minute.
func WithTimeout(timeout time.Duration) Option { return func(c *Client) { c.timeout = timeout } }

// WithoutToken ignores the token given to [New], for a client that calls only the routes that
// need none, such as [Client.SubmitRevocation].
func WithoutToken() Option { return func(c *Client) { c.anonymous = true } }

// New returns a client of the service at baseURL, such as https://verifierd.example.com.
// It does not contact the service, and fails only if the URL, the token or an option is
// malformed. White space, quotes or a byte-order mark around the token are ignored.
func New(baseURL, token string, options ...Option) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || base.User != nil || strings.ContainsAny(baseURL, "?#") {
		return nil, errors.New("the service's URL must look like https://host[:port][/prefix]")
	}
	c := &Client{
		base:     strings.TrimRight(base.String(), "/"),
		attempts: defaultAttempts, timeout: defaultTimeout,
		http: &http.Client{
			Transport: &http.Transport{
				Proxy:               http.ProxyFromEnvironment,
				DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
				TLSHandshakeTimeout: 10 * time.Second,
				ForceAttemptHTTP2:   true,
				MaxIdleConnsPerHost: idleConnections,
				IdleConnTimeout:     50 * time.Second, // Load balancers commonly close idle connections after a minute.
			},
			// Following a redirect would send the token and the output to an address that the caller did not choose.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	c.transport = c.http.Transport.(*http.Transport)
	for _, option := range options {
		option(c)
	}
	if !c.anonymous {
		token, err = textfile.ParseToken(token)
		if err != nil {
			return nil, err
		}
		header := "Bearer " + token
		c.authorization = func() (string, error) { return header, nil }
	}
	if c.attempts < 1 || c.timeout <= 0 {
		return nil, errors.New("the attempts and the timeout must be positive")
	}
	return c, nil
}

// Close closes idle connections. It does not interrupt calls in progress.
func (c *Client) Close() { c.http.CloseIdleConnections() }
