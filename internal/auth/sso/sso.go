// Package sso signs people in with OpenID Connect: the code flow with PKCE, state and nonce. It
// says who someone is and which role they get. Package authn keeps their session.
package sso

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"
	"golang.org/x/sync/semaphore"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth/idp"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry"
)

const (
	// CallbackPath is the path of the redirect URI.
	CallbackPath = "/console/sso/callback"
	// AttemptLifetime is how long someone may take at their provider.
	AttemptLifetime = 10 * time.Minute
	// maxInFlight limits the sign-ins that wait for the provider, since anyone can start one.
	maxInFlight = 32
)

// ErrUnknownAttempt means that the provider's answer is not to a sign-in that this browser has under way.
var ErrUnknownAttempt = errkind.Forbidden.Errorf("this sign-in took too long, or was not started in this browser: sign in again")

// A Person is someone whom the provider has vouched for, and who has a role.
type Person struct {
	Name string   `json:"name"`
	Role api.Role `json:"role"`
}

// An Attempt is a sign-in that is under way. Only the browser that began it may keep it, and it
// must not be able to change it.
type Attempt struct {
	State     string    `json:"state"`
	Nonce     string    `json:"nonce"`
	Verifier  string    `json:"verifier"`
	ExpiresAt time.Time `json:"expires_at"`
	// Next is the page to open afterwards.
	Next string `json:"next"`
}

// A Client is the verifier's side of single sign-on. It is safe for concurrent use.
type Client struct {
	// URL is the verifier's address as browsers see it, without a final slash.
	URL string
	// Lifetime is how long a person's session lasts.
	Lifetime time.Duration
	// TokenSignIn says whether the console also takes tokens.
	TokenSignIn bool
	// Fingerprint differs between any two configurations that could give someone different access.
	Fingerprint []byte

	config   *Config
	secret   string
	provider *idp.Provider
	inFlight *semaphore.Weighted
	now      func() time.Time
	log      *slog.Logger
}

// New returns a client. It does not contact the provider, so a replica starts while that is down.
func New(config *Config, now func() time.Time, log *slog.Logger) (*Client, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	secret, certificates, err := config.readFiles()
	if err != nil {
		return nil, err
	}
	provider, err := idp.New(api.IssuerSettings{URL: config.Issuer, CACertificates: certificates}, now, log)
	if err != nil {
		return nil, err
	}
	lifetime, err := config.lifetime()
	if err != nil {
		return nil, err
	}
	fingerprint, err := json.Marshal([]any{config.Issuer, config.ClientID, config.nameClaim(), config.Roles, lifetime.String()})
	if err != nil {
		return nil, err
	}
	return &Client{
		URL: strings.TrimRight(config.URL, "/"), Lifetime: lifetime, TokenSignIn: config.TokenSignIn == nil || *config.TokenSignIn,
		Fingerprint: fingerprint, config: config, secret: secret, provider: provider,
		inFlight: semaphore.NewWeighted(maxInFlight), now: now, log: log,
	}, nil
}

// Failing reports whether the latest fetch of the provider's keys failed.
func (c *Client) Failing() bool { return c.provider.Failing() }

func (c *Client) oauth(discovered *oidc.Provider) *oauth2.Config {
	scopes := c.config.Scopes
	if scopes == nil {
		scopes = []string{oidc.ScopeEmail, oidc.ScopeProfile}
	}
	if !slices.Contains(scopes, oidc.ScopeOpenID) {
		scopes = append([]string{oidc.ScopeOpenID}, scopes...)
	}
	return &oauth2.Config{
		ClientID: c.config.ClientID, ClientSecret: c.secret, Endpoint: discovered.Endpoint(), RedirectURL: c.URL + CallbackPath, Scopes: scopes,
	}
}

// Begin starts a sign-in, and returns the provider's address to send the browser to.
func (c *Client) Begin(ctx context.Context, next string) (Attempt, string, error) {
	if !c.inFlight.TryAcquire(1) {
		return Attempt{}, "", idp.ErrBusy
	}
	defer c.inFlight.Release(1)
	discovered, err := c.provider.Discover(ctx)
	if err != nil {
		return Attempt{}, "", err
	}
	if err := registry.CheckURL("authorization_endpoint", discovered.Endpoint().AuthURL); err != nil {
		return Attempt{}, "", c.failed(err)
	}
	attempt := Attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), ExpiresAt: c.now().Add(AttemptLifetime), Next: next}
	return attempt, c.oauth(discovered).AuthCodeURL(attempt.State, oidc.Nonce(attempt.Nonce), oauth2.S256ChallengeOption(attempt.Verifier)), nil
}

// Finish takes the query with which the provider sent the browser back, and returns who has signed
// in. It returns an errkind.Forbidden error for someone who gets no access.
func (c *Client) Finish(ctx context.Context, attempt Attempt, answer url.Values) (Person, error) {
	if subtle.ConstantTimeCompare([]byte(answer.Get("state")), []byte(attempt.State)) != 1 || !c.now().Before(attempt.ExpiresAt) {
		return Person{}, ErrUnknownAttempt
	}
	if answer.Has("error") {
		return Person{}, errkind.Forbidden.Errorf("your provider did not sign you in: %.100s %.300s", answer.Get("error"), answer.Get("error_description"))
	}
	if !c.inFlight.TryAcquire(1) {
		return Person{}, idp.ErrBusy
	}
	defer c.inFlight.Release(1)
	discovered, err := c.provider.Discover(ctx)
	if err != nil {
		return Person{}, err
	}
	given, err := c.redeem(oidc.ClientContext(ctx, c.provider.Client), discovered, attempt, answer.Get("code"))
	if err != nil {
		return Person{}, c.failed(err)
	}
	person, err := c.config.personFor(given)
	if err != nil {
		c.log.Warn("refused a sign-in", "sub", given["sub"], "error", err)
		return Person{}, err
	}
	c.log.Info("a person signed in", "name", person.Name, "role", person.Role, "sub", given["sub"])
	return person, nil
}

// failed logs why the provider's answer was of no use, which is not for a stranger to read.
func (c *Client) failed(cause error) error {
	c.log.Warn("single sign-on failed", "error", fmt.Sprintf("%.500v", cause))
	return errkind.Forbidden.Errorf("your provider's answer could not be confirmed: sign in again, or ask the operator to read the server's log")
}

// redeem exchanges a code for the claims about the person who signed in.
func (c *Client) redeem(ctx context.Context, discovered *oidc.Provider, attempt Attempt, code string) (claims, error) {
	tokens, err := c.oauth(discovered).Exchange(ctx, code, oauth2.VerifierOption(attempt.Verifier))
	if err != nil {
		return nil, fmt.Errorf("exchanging the code: %w", err)
	}
	idToken, given, err := c.checkIDToken(ctx, tokens, attempt.Nonce)
	if err != nil {
		return nil, fmt.Errorf("checking the ID token: %w", err)
	}
	if !c.config.lacksClaims(given) || discovered.UserInfoEndpoint() == "" {
		return given, nil
	}
	// The standard lets a provider leave a scope's claims out of the ID token.
	info, err := discovered.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
	if err != nil {
		return nil, fmt.Errorf("asking for the claims that the ID token lacks: %w", err)
	}
	if info.Subject != idToken.Subject {
		return nil, errors.New("the UserInfo endpoint answered about another subject")
	}
	more, err := readClaims(info.Claims)
	if err != nil {
		return nil, fmt.Errorf("reading the UserInfo: %w", err)
	}
	maps.Copy(more, given)
	return more, nil
}

func (c *Client) checkIDToken(ctx context.Context, tokens *oauth2.Token, nonce string) (*oidc.IDToken, claims, error) {
	config := &oidc.Config{ClientID: c.config.ClientID, Now: c.now}
	for _, algorithm := range idp.Algorithms {
		config.SupportedSigningAlgs = append(config.SupportedSigningAlgs, string(algorithm))
	}
	text, _ := tokens.Extra("id_token").(string)
	idToken, err := oidc.NewVerifier(c.config.Issuer, c.provider, config).Verify(ctx, text)
	if err != nil {
		return nil, nil, err
	}
	given, err := readClaims(idToken.Claims)
	switch {
	case err != nil:
		return nil, nil, err
	case idToken.Nonce != nonce:
		return nil, nil, errors.New("its nonce is another sign-in's")
	case idToken.Subject == "":
		return nil, nil, errors.New("it has no subject")
	case given["azp"] != nil && !given.has("azp", c.config.ClientID):
		return nil, nil, errors.New("it was issued to another client")
	}
	return idToken, given, nil
}
