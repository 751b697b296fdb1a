package idp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/sync/singleflight"

	"github.com/verifierd/verifierd/internal/auth/jwkset"
)

func (p *Provider) awaitRefresh(ctx context.Context) error {
	select {
	case <-p.refresh():
		return nil
	case <-ctx.Done():
		return ErrUnreachable
	}
}

// refresh starts a fetch, unless one is under way or there have been too many. The fetch belongs
// to no request, so a caller that leaves does not fail the others.
func (p *Provider) refresh() <-chan singleflight.Result {
	return p.fetches.DoChan("", func() (any, error) {
		if p.limiter.AllowN(p.now(), 1) {
			p.update()
		}
		return nil, nil
	})
}

func (p *Provider) update() {
	next := *p.state.Load()
	keys, discovered, err := p.fetch(context.Background())
	next.triedAt = p.now()
	next.failed = err != nil
	if err != nil {
		p.log.Warn("could not fetch an identity provider's keys", "issuer", p.settings.URL, "error", fmt.Sprintf("%.500v", err))
	} else {
		if next.keys == nil || !bytes.Equal(next.keys.text, keys.text) {
			next.keys = keys
		}
		next.discovered = discovered
		next.fetchedAt = next.triedAt
	}
	p.state.Store(&next)
}

func (p *Provider) fetch(ctx context.Context) (*KeySet, *oidc.Provider, error) {
	if p.settings.JWKSURL != "" {
		keys, err := p.fetchKeys(ctx, p.settings.JWKSURL)
		return keys, nil, err
	}
	discovered, err := oidc.NewProvider(oidc.ClientContext(ctx, p.Client), p.settings.URL)
	if err != nil {
		return nil, nil, fmt.Errorf("discovery: %w", err)
	}
	var metadata oidc.ProviderConfig
	if err := discovered.Claims(&metadata); err != nil {
		return nil, nil, fmt.Errorf("discovery: %w", err)
	}
	keys, err := p.fetchKeys(ctx, metadata.JWKSURL)
	return keys, discovered, err
}

func (p *Provider) fetchKeys(ctx context.Context, address string) (*KeySet, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := p.Client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", address, response.StatusCode)
	}
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", address, err)
	}
	keys, err := jwkset.Parse(text)
	if errors.Is(err, jwkset.ErrNoKeys) {
		// The provider has withdrawn its last key. As a failed fetch, this would keep that key trusted.
		p.log.Warn("an identity provider publishes no usable key", "issuer", p.settings.URL, "error", err)
		return &KeySet{text: text}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", address, err)
	}
	return &KeySet{text: text, keys: keys}, nil
}
