package idp

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/verifierd/verifierd/internal/registry"
)

const (
	// fetchTimeout limits each request to a provider.
	fetchTimeout     = 5 * time.Second
	maxResponseBytes = 1 << 20
)

// newClient returns the client for a provider whose configured address is start. It trusts roots,
// or the system's certificates if that is nil.
func newClient(start string, roots *x509.CertPool) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return &http.Client{
		Transport:     &checkedTransport{next: transport, plainHTTP: strings.HasPrefix(start, "http:")},
		Timeout:       fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return errors.New("redirects are not followed") },
	}
}

// A checkedTransport limits the addresses and the responses that a provider's metadata can lead to.
type checkedTransport struct {
	next http.RoundTripper
	// plainHTTP allows HTTP on loopback. A remote provider must not direct requests there.
	plainHTTP bool
}

func (t *checkedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.check(request.URL.String()); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	return response, nil
}

func (t *checkedTransport) check(address string) error {
	if !t.plainHTTP && !strings.HasPrefix(address, "https:") {
		return errors.New("the provider names an address that is not https")
	}
	return registry.CheckURL("an address that the provider names", address)
}
