// Package idp keeps what one identity provider publishes, and checks the signatures of its JWTs.
// It serves both the issuers of workloads' JWTs and the provider for single sign-on.
//
// go-oidc's own key set is not used, because it keeps a withdrawn key until an unknown one
// appears, and lets every bad JWT cause a fetch.
package idp

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth/jwkset"
	"github.com/verifierd/verifierd/internal/errkind"
)

const (
	// Keys are fetched again in the background after refreshAfter. If nobody has tried for
	// waitAfter, as on an idle replica, the request waits for the fetch.
	refreshAfter = 5 * time.Minute
	waitAfter    = 10 * time.Minute
	// trustFor is how long keys outlast a provider's outage.
	trustFor = 24 * time.Hour
	// Whatever callers send, a provider gets fetchBurst fetches, and then one each fetchInterval.
	fetchInterval = 10 * time.Second
	fetchBurst    = 3
	// maxWaiting limits the requests that wait for one provider's keys, or for their signature check.
	maxWaiting = 256
)

// Algorithms lists the algorithms that a JWT may use. All of them are asymmetric.
var Algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

var (
	// ErrSignature means that none of the provider's keys signed the JWT.
	ErrSignature = errkind.Unauthenticated.Errorf("the JWT is not signed by a key of a registered issuer")
	// ErrUnreachable means that the provider's keys are needed, and could not be fetched.
	ErrUnreachable = errkind.Unavailable.Errorf("the identity provider's keys could not be fetched: the server's log says why")
	// ErrBusy means that too many requests are waiting for the provider.
	ErrBusy = errkind.Unavailable.Errorf("too many requests are waiting for this identity provider: try again")
)

// A KeySet is one version of a provider's keys. Its address stays the same until they change, so
// a caller can tell whether a JWT that it checked earlier still rests on them.
type KeySet struct {
	text []byte
	keys []jose.JSONWebKey
}

// A state is the outcome of the fetches so far. It never changes.
type state struct {
	// keys and discovered are from the last fetch that succeeded, which was at fetchedAt.
	keys       *KeySet
	discovered *oidc.Provider
	fetchedAt  time.Time
	// triedAt and failed are about the last fetch.
	triedAt time.Time
	failed  bool
}

// A Provider is safe for concurrent use. Providers share nothing, so one that is slow or down
// delays only its own callers.
type Provider struct {
	// Client makes requests to the provider. It is nil if the keys are fixed.
	Client *http.Client

	settings api.IssuerSettings
	now      func() time.Time
	log      *slog.Logger

	state    atomic.Pointer[state]
	fetches  singleflight.Group
	limiter  *rate.Limiter
	waiting  atomic.Int32
	checking sync.Mutex // Held for a signature check, so that forged JWTs can take only one core.
}

// New returns a provider, without contacting it.
func New(settings api.IssuerSettings, now func() time.Time, log *slog.Logger) (*Provider, error) {
	p := &Provider{settings: settings, now: now, log: log, limiter: rate.NewLimiter(rate.Every(fetchInterval), fetchBurst)}
	if settings.JWKS != nil {
		keys, err := jwkset.Parse(settings.JWKS)
		if err != nil {
			return nil, fmt.Errorf("the jwks of %s %w", settings.URL, err)
		}
		p.state.Store(&state{keys: &KeySet{keys: keys}})
		return p, nil
	}
	var roots *x509.CertPool
	if settings.CACertificates != "" {
		roots = x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(settings.CACertificates)) {
			return nil, fmt.Errorf("the CA of %s holds no PEM certificate", settings.URL)
		}
	}
	p.Client = newClient(cmp.Or(settings.JWKSURL, settings.URL), roots)
	p.state.Store(&state{})
	return p, nil
}

// Keys returns the keys that can be used without waiting for the provider, or nil if there are
// none. It starts a fetch in the background when one is due.
func (p *Provider) Keys() *KeySet {
	current := p.state.Load()
	if p.Client == nil {
		return current.keys
	}
	now := p.now()
	if now.Sub(current.triedAt) >= waitAfter || now.Sub(current.fetchedAt) >= trustFor {
		return nil
	}
	if now.Sub(current.fetchedAt) >= refreshAfter && now.Sub(current.triedAt) >= fetchInterval {
		p.refresh()
	}
	return current.keys
}

// Failing reports whether the latest fetch failed.
func (p *Provider) Failing() bool { return p.state.Load().failed }

// Verify checks a JWT's signature, and returns its payload and the keys that it verified under. It
// checks no claim. If the JWT names no known key, it looks for new keys first.
func (p *Provider) Verify(ctx context.Context, token *jose.JSONWebSignature) ([]byte, *KeySet, error) {
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		return nil, nil, ErrBusy
	}
	known := p.Keys()
	if payload, ok := p.check(token, known); ok {
		return payload, known, nil
	}
	if p.Client == nil || known.hasID(token.Signatures[0].Header.KeyID) {
		return nil, nil, ErrSignature
	}
	if err := p.awaitRefresh(ctx); err != nil {
		return nil, nil, err
	}
	fetched := p.Keys()
	if fetched != known {
		if payload, ok := p.check(token, fetched); ok {
			return payload, fetched, nil
		}
	}
	if fetched == nil || p.Failing() {
		return nil, nil, ErrUnreachable
	}
	return nil, nil, ErrSignature
}

func (s *KeySet) hasID(id string) bool {
	return s != nil && id != "" && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool { return key.KeyID == id })
}

func (p *Provider) check(token *jose.JSONWebSignature, set *KeySet) (payload []byte, ok bool) {
	if set == nil {
		return nil, false
	}
	p.checking.Lock()
	defer p.checking.Unlock()
	header := token.Signatures[0].Header
	for _, key := range set.keys {
		if header.KeyID != "" && key.KeyID != header.KeyID || key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := token.Verify(key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

// VerifySignature implements oidc.KeySet.
func (p *Provider) VerifySignature(ctx context.Context, text string) ([]byte, error) {
	token, err := jose.ParseSignedCompact(text, Algorithms)
	if err != nil {
		return nil, ErrSignature
	}
	payload, _, err := p.Verify(ctx, token)
	return payload, err
}

// Discover returns the provider's metadata. Its settings must have neither JWKS nor JWKSURL.
func (p *Provider) Discover(ctx context.Context) (*oidc.Provider, error) {
	if p.Keys() == nil {
		if err := p.awaitRefresh(ctx); err != nil {
			return nil, err
		}
		if p.Keys() == nil {
			return nil, ErrUnreachable
		}
	}
	return p.state.Load().discovered, nil
}
