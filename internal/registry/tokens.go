package registry

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// NewSecret returns a random token. Its prefix lets secret scanners find a leaked one.
func NewSecret() string { return "vfd_" + rand.Text() + rand.Text() }

// CreateToken makes a token and returns it with its secret. Only the secret's hash is stored, so
// the secret cannot be shown again.
func (r *Registry) CreateToken(ctx context.Context, actor Actor, request *api.CreateToken) (token api.NewToken, err error) {
	if err := checkCallerName(request.Name); err != nil {
		return token, err
	}
	if err := auth.CheckRole(request.Role); err != nil {
		return token, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		if request.ExpiresAt != nil && !request.ExpiresAt.After(c.now) {
			return errkind.Invalid.Errorf("expires_at must be in the future")
		}
		token = c.createToken(request, NewSecret())
		return nil
	})
	return token, err
}

func (c *change) createToken(request *api.CreateToken, secret string) api.NewToken {
	token := api.Token{ID: uuid.New(), Name: request.Name, Role: request.Role, CreatedAt: c.now, ExpiresAt: request.ExpiresAt}
	c.add(api.Event{Action: api.TokenCreatedAction, Subject: token.Name, Token: &token}).TokenSHA256 = receipt.Sum([]byte(secret))
	return api.NewToken{Token: token, Secret: secret}
}

// Bootstrap makes the first admin token, if the database has never had a token. Only then does it
// call secret, under the lock and before the commit. So if replicas start together, only one of
// them saves a secret, and no token exists whose secret was not saved.
func (r *Registry) Bootstrap(ctx context.Context, secret func() (string, error)) error {
	if len(r.Cached().tokenIDs) > 0 {
		return nil
	}
	return r.change(ctx, Service, func(c *change) error {
		if len(c.tokenIDs) > 0 {
			return nil
		}
		chosen, err := secret()
		if err != nil {
			return err
		}
		c.createToken(&api.CreateToken{Name: "admin", Role: api.RoleAdmin}, chosen)
		return nil
	})
}

// RecoverAdmin makes an admin token for someone who has the database, but no token.
func (r *Registry) RecoverAdmin(ctx context.Context) (token api.NewToken, err error) {
	err = r.change(ctx, Service, func(c *change) error {
		token = c.createToken(&api.CreateToken{Name: "admin", Role: api.RoleAdmin}, NewSecret())
		c.records[0].Reason = "recovered through the database, without a token"
		return nil
	})
	return token, err
}

// DeleteToken deletes a token, with effect on every replica. It returns an errkind.Conflict error
// for the last admin token, and an errkind.NotFound error for an unknown id.
func (r *Registry) DeleteToken(ctx context.Context, actor Actor, id uuid.UUID) error {
	return r.change(ctx, actor, func(c *change) error {
		token := c.tokens.get(id, c.Version)
		if token == nil {
			return errkind.NotFound.Errorf("there is no token %s", id)
		}
		isOtherAdmin := func(other uuid.UUID) bool {
			live := c.Token(other, c.now)
			return other != id && live != nil && live.Role == api.RoleAdmin
		}
		if token.Role == api.RoleAdmin && !slices.ContainsFunc(c.tokenIDs, isOtherAdmin) {
			return errkind.Conflict.Errorf("this is the last admin token: create another before deleting it")
		}
		c.add(api.Event{Action: api.TokenDeletedAction, Subject: token.Name, Token: token})
		return nil
	})
}
