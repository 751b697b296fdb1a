package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service"
)

// registryTimeout bounds the wait to learn whether the registry has changed.
const registryTimeout = 5 * time.Second

// authorize sets the call's caller, by the cached registry if that knows the token.
func (a *API) authorize(c *call, route *route) error {
	if route.roles == nil {
		return nil
	}
	secret := bearerSecret(c.Header.Get("Authorization"))
	if secret == "" {
		return service.ErrUnauthorized
	}
	if err := a.identify(c, func(s *registry.Snapshot, now time.Time) *api.Token { return s.TokenFor(secret, now) }); err != nil {
		return err
	}
	return route.permit(c.caller)
}

func bearerSecret(authorization string) string {
	if scheme, secret, _ := strings.Cut(authorization, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}

func (a *API) identify(c *call, find func(*registry.Snapshot, time.Time) *api.Token) error {
	if c.caller = auth.HolderOf(find(a.Registry.Cached(), a.Service.Now())); c.caller == nil {
		if err := a.refresh(c); err != nil {
			return err
		}
		if c.caller = auth.HolderOf(find(c.snapshot, a.Service.Now())); c.caller == nil {
			if c.snapshot.AwaitsConfirmation() {
				return fmt.Errorf("%w: %w", registry.ErrTokensSuspended, service.ErrUnauthorized)
			}
			return service.ErrUnauthorized
		}
	}
	return nil
}

func (r *route) permit(caller *auth.Principal) error {
	if !slices.Contains(r.roles, caller.Role) {
		return api.Problemf(http.StatusForbidden, "this token has the role %s, but the route needs one of %q", caller.Role, r.roles)
	}
	return nil
}

func (a *API) refresh(c *call) (err error) {
	ctx, cancel := context.WithTimeout(c.Context(), registryTimeout)
	defer cancel()
	c.snapshot, err = a.Registry.Fresh(ctx)
	return err
}

// confirm brings the call's snapshot up to date, and checks that the token still stands.
func (a *API) confirm(c *call) error {
	err := a.refresh(c)
	if err == nil && c.snapshot.Token(c.caller.TokenID, a.Service.Now()) == nil {
		return service.ErrUnauthorized
	}
	return err
}

// confirmToJudge is confirm for a call that may say that something is valid.
func (a *API) confirmToJudge(c *call) error {
	if err := a.confirm(c); err != nil {
		return err
	}
	return c.snapshot.Stopped
}

// callerName is whose share the call counts against. Those without a token have one between them.
func (c *call) callerName() string {
	if c.caller == nil {
		return ""
	}
	return c.caller.Name
}

// confirmToken is for a request that was let in on the cached registry and
// then never reached a commit. A deleted token must get 401, whatever else is wrong.
func (a *API) confirmToken(c *call, err error) error {
	problem, ok := AsProblem(err)
	if c.caller == nil || c.snapshot != nil || !ok || problem.Status >= http.StatusInternalServerError {
		return err
	}
	if errors.Is(a.confirm(c), service.ErrUnauthorized) {
		return service.ErrUnauthorized
	}
	return err
}
