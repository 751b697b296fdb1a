package keysync

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"

	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/textfile"
)

const maxHeaderBytes = 64 << 10

func newHTTPClient(options Options) *http.Client {
	return &http.Client{
		Timeout: cmp.Or(options.Timeout, DefaultTimeout),
		// The admin chose one URL, and its host may not choose another.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			TLSClientConfig:        &tls.Config{RootCAs: options.RootCAs},
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
	}
}

// fetch reads the key set at an HTTPS URL. Its errors never quote the response's body.
func (p *Poller) fetch(ctx context.Context, address string) (*keyset.Set, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/jwk-set+json, application/json")
	request.Header.Set("Cache-Control", "no-cache")
	response, err := p.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.StatusCode/100 == 3:
		return nil, fmt.Errorf("the host answered with status %d, and redirects are not followed", response.StatusCode)
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the host answered with status %d", response.StatusCode)
	}
	// The limit applies after gzip and UTF-16 are decoded. Parse refuses the one byte too many.
	text, err := io.ReadAll(io.LimitReader(textfile.Decode(response.Body), keyset.MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the key set: %w", err)
	}
	return keyset.Parse(text)
}
