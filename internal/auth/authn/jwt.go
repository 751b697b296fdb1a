package authn

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/auth/idp"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry"
)

const (
	maxJWTBytes = 16 << 10
	// maxCachedJWTs bounds the cache. A JWT that is dropped is checked again at its next use.
	maxCachedJWTs = 10_000
	// notBeforeLeeway is how far an issuer's clock may run ahead. An expiry has no leeway.
	notBeforeLeeway = time.Minute
)

// looksLikeJWT reports whether a credential has three parts, and starts as a JSON object does in base64.
func looksLikeJWT(credential string) bool {
	return strings.HasPrefix(credential, "e") && strings.Count(credential, ".") == 2
}

// refuseJWT returns auth.ErrUnauthenticated with an explanation.
func refuseJWT(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errkind.Unauthenticated.Errorf(format, args...), auth.ErrUnauthenticated)
}

// A checkedJWT is a JWT whose signature is valid. Only that is cached: its times, its issuer and
// its binding are looked at on every use.
type checkedJWT struct {
	claims   jwt.Claims
	issuerID uuid.UUID
	provider *idp.Provider
	keys     *idp.KeySet
}

// jwtState is what a replica remembers of JWTs and their issuers. The zero value is ready for use.
type jwtState struct {
	mu        sync.RWMutex
	checked   map[[sha256.Size]byte]*checkedJWT // by the JWT's digest
	providers map[uuid.UUID]*idp.Provider       // by the issuer's id
}

// cachedWorkload returns the principal for a JWT that was checked before and is still valid, or nil.
func (a *Authenticator) cachedWorkload(digest [sha256.Size]byte) *auth.Principal {
	a.jwts.mu.RLock()
	checked := a.jwts.checked[digest]
	a.jwts.mu.RUnlock()
	if checked == nil || checked.provider.Keys() != checked.keys {
		return nil
	}
	caller, _ := checked.principal(a.Registry.Cached(), a.Now()) // The full check reports any error.
	return caller
}

// workload checks a JWT in full, against an up-to-date registry, and caches it if it is valid.
func (a *Authenticator) workload(ctx context.Context, text string, digest [sha256.Size]byte) (*auth.Principal, error) {
	if len(text) > maxJWTBytes {
		return nil, refuseJWT("a JWT may be at most %d KiB", maxJWTBytes>>10)
	}
	token, err := jose.ParseSignedCompact(text, idp.Algorithms)
	if err != nil {
		return nil, refuseJWT("the JWT is malformed, or its alg is not one of %q", idp.Algorithms)
	}
	checked := new(checkedJWT)
	if json.Unmarshal(token.UnsafePayloadWithoutVerification(), &checked.claims) != nil {
		return nil, refuseJWT("the JWT's claims are malformed")
	}
	snapshot, err := a.freshSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	issuers := snapshot.IssuersWithURL(checked.claims.Issuer)
	if len(issuers) == 0 {
		return nil, idp.ErrSignature // A stranger does not learn which issuers are registered.
	}
	if len(issuers) > 1 {
		return nil, refuseJWT("a restore has left two issuers with this JWT's iss: an admin must delete one")
	}
	checked.issuerID = issuers[0].ID
	checked.provider, err = a.providerFor(issuers[0])
	if err != nil {
		return nil, err
	}
	_, checked.keys, err = checked.provider.Verify(ctx, token)
	if err != nil {
		return nil, err
	}
	caller, err := checked.principal(snapshot, a.Now())
	if err != nil {
		return nil, err
	}
	a.jwts.remember(digest, checked)
	return caller, nil
}

// Reconsider takes the error of a request that Bearer authenticated as caller. If its JWT was refused
// only because an admin has since replaced the issuer or the binding, Reconsider returns an error that
// clients retry. Otherwise it returns err.
func (a *Authenticator) Reconsider(r *http.Request, caller *auth.Principal, err error) error {
	if caller == nil || caller.JWT == nil || !errors.Is(err, auth.ErrUnauthenticated) {
		return err
	}
	if _, again := a.Bearer(r); errors.Is(again, auth.ErrUnauthenticated) || errors.Is(again, idp.ErrSignature) {
		return err
	}
	return errkind.Unavailable.Errorf("this JWT's issuer or binding was replaced during the request: try again")
}

// principal checks the claims, and returns the caller that they are bound to.
func (c *checkedJWT) principal(snapshot *registry.Snapshot, now time.Time) (*auth.Principal, error) {
	claims := &c.claims
	switch {
	case claims.Expiry == nil:
		return nil, refuseJWT("the JWT has no exp claim")
	case !now.Before(claims.Expiry.Time()):
		return nil, refuseJWT("the JWT expired at %s", claims.Expiry.Time().UTC().Format(time.RFC3339))
	case claims.NotBefore != nil && now.Add(notBeforeLeeway).Before(claims.NotBefore.Time()):
		return nil, refuseJWT("the JWT is not valid before %s", claims.NotBefore.Time().UTC().Format(time.RFC3339))
	}
	var binding *api.Binding
	for _, audience := range claims.Audience {
		for _, match := range snapshot.BindingsOf(api.Workload{Issuer: claims.Issuer, Audience: audience, Subject: claims.Subject}) {
			if binding != nil && (match.Name != binding.Name || match.Role != binding.Role) {
				return nil, refuseJWT("the JWT matches the bindings %s and %s, which are for different callers", binding.ID, match.ID)
			}
			binding = match
		}
	}
	if binding == nil {
		return nil, refuseJWT("no binding has this JWT's subject %.200q and one of its audiences %.200q", claims.Subject, claims.Audience)
	}
	caller := &auth.Principal{
		Name: binding.Name, Role: binding.Role,
		JWT: &auth.JWT{IssuerID: c.issuerID, BindingID: binding.ID, ExpiresAt: claims.Expiry.Time()},
	}
	if !snapshot.Authorizes(caller, now) {
		return nil, refusal(snapshot)
	}
	return caller, nil
}

func (s *jwtState) remember(digest [sha256.Size]byte, checked *checkedJWT) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.checked == nil {
		s.checked = map[[sha256.Size]byte]*checkedJWT{}
	}
	for arbitrary := range s.checked {
		if len(s.checked) < maxCachedJWTs {
			break
		}
		delete(s.checked, arbitrary)
	}
	s.checked[digest] = checked
}

// providerFor returns an issuer's provider. When it makes one, it forgets those of deleted issuers.
func (a *Authenticator) providerFor(issuer *api.Issuer) (*idp.Provider, error) {
	a.jwts.mu.Lock()
	defer a.jwts.mu.Unlock()
	if provider := a.jwts.providers[issuer.ID]; provider != nil {
		return provider, nil
	}
	provider, err := idp.New(issuer.IssuerSettings, a.Now, a.Log)
	if err != nil {
		return nil, err
	}
	if a.jwts.providers == nil {
		a.jwts.providers = map[uuid.UUID]*idp.Provider{}
	}
	snapshot := a.Registry.Cached()
	maps.DeleteFunc(a.jwts.providers, func(id uuid.UUID, _ *idp.Provider) bool { return snapshot.Issuer(id) == nil })
	a.jwts.providers[issuer.ID] = provider
	return provider, nil
}

// FailingProviders counts the issuers, and the provider for single sign-on, whose latest fetch failed.
func (a *Authenticator) FailingProviders() (count int64) {
	if a.SSO != nil && a.SSO.Failing() {
		count++
	}
	snapshot := a.Registry.Cached()
	a.jwts.mu.RLock()
	defer a.jwts.mu.RUnlock()
	for id, provider := range a.jwts.providers {
		if provider.Failing() && snapshot.Issuer(id) != nil {
			count++
		}
	}
	return count
}
