// Package authn turns a credential into an auth.Principal, for both the API and
// the console. The credentials are tokens, workloads' JWTs, and console sessions,
// which begin with a token or with single sign-on.
//
// Authentication has two steps. The first finds the principal in the cached
// registry, so that refusing a known caller under overload costs no query. The
// second, Confirm, checks against the database that the principal still has its
// authority. A new kind of credential needs a method for the first step, and its
// own rule in Snapshot.Authorizes. The rest of the server sees only the Principal.
//
// This package is separate from auth because it needs the registry, which imports auth.
package authn

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/auth/sso"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// queryTimeout limits each wait for the database.
const queryTimeout = 5 * time.Second

// An Authenticator checks credentials. It is safe for concurrent use.
//
// Its methods return an error of the kind errkind.Unauthenticated if the credential
// is not valid. Any other error means that the credential could not be checked.
type Authenticator struct {
	Registry *registry.Registry
	// Pool is used to read and write console sessions.
	Pool *pgxpool.Pool
	// Alarm counts the forged sessions that are found.
	Alarm *rowauth.Alarm
	// SSO is nil if single sign-on is not configured.
	SSO *sso.Client
	Now func() time.Time
	Log *slog.Logger

	jwts jwtState
}

// Bearer returns the principal for a request's Authorization header, which holds a token or a JWT.
func (a *Authenticator) Bearer(r *http.Request) (*auth.Principal, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	secret = strings.TrimSpace(secret)
	if !strings.EqualFold(scheme, "Bearer") || secret == "" {
		return nil, auth.ErrUnauthenticated
	}
	if !looksLikeJWT(secret) {
		return a.Token(r.Context(), secret)
	}
	digest := sha256.Sum256([]byte(secret))
	if caller := a.cachedWorkload(digest); caller != nil {
		return caller, nil
	}
	// An operator chooses the first admin token, which can therefore look like a JWT.
	if token := a.Registry.Cached().TokenFor(secret, a.Now()); token != nil {
		return auth.HolderOf(token), nil
	}
	return a.workload(r.Context(), secret, digest)
}

// Token returns the principal for a token's secret.
func (a *Authenticator) Token(ctx context.Context, secret string) (*auth.Principal, error) {
	return a.holderOf(ctx, func(s *registry.Snapshot) *api.Token { return s.TokenFor(secret, a.Now()) })
}

// holderOf returns the holder of the token that find selects. If the cached registry
// lacks the token, it reads the database, since another replica may have just created it.
func (a *Authenticator) holderOf(ctx context.Context, find func(*registry.Snapshot) *api.Token) (*auth.Principal, error) {
	if token := find(a.Registry.Cached()); token != nil {
		return auth.HolderOf(token), nil
	}
	snapshot, err := a.freshSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	if token := find(snapshot); token != nil {
		return auth.HolderOf(token), nil
	}
	return nil, refusal(snapshot)
}

// refusal returns the error for a credential that a snapshot does not honour.
func refusal(snapshot *registry.Snapshot) error {
	if snapshot.AwaitsConfirmation() {
		return fmt.Errorf("%w: %w", registry.ErrTokensSuspended, auth.ErrUnauthenticated)
	}
	return auth.ErrUnauthenticated
}

// Confirm checks against the database that the caller still has its authority, and
// returns the up-to-date snapshot of the registry in which it does.
func (a *Authenticator) Confirm(ctx context.Context, caller *auth.Principal) (*registry.Snapshot, error) {
	snapshot, err := a.freshSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	if !snapshot.Authorizes(caller, a.Now()) {
		return nil, auth.ErrUnauthenticated
	}
	return snapshot, nil
}

func (a *Authenticator) freshSnapshot(ctx context.Context) (*registry.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	snapshot, err := a.Registry.Fresh(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the registry to check a token: %w", err)
	}
	return snapshot, nil
}
