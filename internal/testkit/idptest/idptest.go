// Package idptest runs an identity provider on loopback that signs whatever a test asks for,
// including what a correct provider never would.
package idptest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// Audience is the audience of a JWT unless a test gives another.
const Audience = "verifierd"

// Claims are a JWT's claims. A nil value leaves a default claim out.
type Claims = map[string]any

// A Provider stops with its test.
type Provider struct {
	URL string

	mu       sync.Mutex
	key      jose.JSONWebKey
	fetches  int
	handlers map[string]http.HandlerFunc
}

// Start runs a provider with one key.
func Start(t testing.TB) *Provider {
	p := &Provider{handlers: map[string]http.HandlerFunc{}}
	p.Rotate()
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	t.Cleanup(server.Close)
	p.URL = server.URL
	return p
}

// Rotate replaces the key, and withdraws the old one.
func (p *Provider) Rotate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key = jose.JSONWebKey{Key: must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text()}
}

// Key returns the private key.
func (p *Provider) Key() jose.JSONWebKey {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.key
}

// JWKS returns the JWK set that the provider publishes.
func (p *Provider) JWKS() []byte {
	return must.Get(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{new(p.Key()).Public()}}))
}

// Fetches returns how many times discovery has been asked for.
func (p *Provider) Fetches() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fetches
}

// Handle sets the handler for /keys, /token or /userinfo. A nil handler restores the default.
func (p *Provider) Handle(path string, handler http.HandlerFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handlers[path] = handler
}

// JWT returns a JWT for a subject, which is valid for an hour unless the changes say otherwise.
func (p *Provider) JWT(subject string, changes Claims) string {
	claims := Claims{"iss": p.URL, "aud": Audience, "sub": subject, "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	signer := must.Get(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.Key()}, nil))
	return must.Get(must.Get(signer.Sign(must.Get(json.Marshal(claims)))).CompactSerialize())
}

// Answer returns a handler that sends a value as JSON.
func Answer(value any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.MarshalWrite(w, value)
	}
}

func (p *Provider) serve(w http.ResponseWriter, r *http.Request) {
	isDiscovery := r.URL.Path == "/.well-known/openid-configuration"
	p.mu.Lock()
	handler := p.handlers[r.URL.Path]
	if isDiscovery {
		p.fetches++
	}
	p.mu.Unlock()
	switch {
	case handler != nil:
		handler(w, r)
	case isDiscovery:
		Answer(Claims{
			"issuer": p.URL, "jwks_uri": p.URL + "/keys", "authorization_endpoint": p.URL + "/authorize",
			"token_endpoint": p.URL + "/token", "userinfo_endpoint": p.URL + "/userinfo",
		})(w, r)
	case r.URL.Path == "/keys":
		_, _ = w.Write(p.JWKS())
	default:
		http.NotFound(w, r)
	}
}
