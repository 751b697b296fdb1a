package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

func fullPages() url.Values { return url.Values{"limit": {strconv.Itoa(api.MaxPageSize)}} }

// PinKey trusts a public key for a deployer. Repeating an identical request changes
// nothing.
func (c *Client) PinKey(ctx context.Context, pin api.PinKey) (api.Key, error) {
	return Do[api.Key](ctx, c, Call{Method: http.MethodPost, Path: "/admin/keys", Body: pin, Repeatable: true})
}

// ApplyKeys pins the listed keys, and retires the other keys of the deployers in the list.
// Only a dry run is retried, because a second response would hide what the first attempt
// changed.
func (c *Client) ApplyKeys(ctx context.Context, apply api.ApplyKeys) (api.Applied, error) {
	return Do[api.Applied](ctx, c, Call{Method: http.MethodPost, Path: "/admin/keys/apply", Body: apply, Repeatable: apply.DryRun})
}

// Keys lists a deployer's keys, or everyone's if deployer is empty.
func (c *Client) Keys(ctx context.Context, deployer string) iter.Seq2[api.Key, error] {
	query := url.Values{}
	if deployer != "" {
		query.Set("deployer", deployer)
	}
	return c.FindKeys(ctx, query)
}

// Key returns a pinned key.
func (c *Client) Key(ctx context.Context, id receipt.KeyID) (api.Key, error) {
	return Get[api.Key](ctx, c, keyPath(id), nil)
}

// RetireKey closes a key's validity window. Receipts that it signed earlier still verify.
func (c *Client) RetireKey(ctx context.Context, id receipt.KeyID, retire api.RetireKey) (api.Key, error) {
	return Do[api.Key](ctx, c, Call{Method: http.MethodPost, Path: keyPath(id) + "/retire", Body: retire, Repeatable: true})
}

// RevokeKey permanently revokes a key, so that nothing it signed verifies again. A
// restored registry also accepts an id that is not pinned, and bars it from being pinned.
// The result then has only KeyID and Status.
func (c *Client) RevokeKey(ctx context.Context, id receipt.KeyID, reason string) (api.Key, error) {
	return c.RevokeKeyWith(ctx, id, api.RevokeKey{Reason: reason})
}

// RevokeKeyWith is like [Client.RevokeKey], and can also give the time of the leak.
func (c *Client) RevokeKeyWith(ctx context.Context, id receipt.KeyID, revoke api.RevokeKey) (api.Key, error) {
	key, err := Do[api.Key](ctx, c, Call{Method: http.MethodPost, Path: keyPath(id) + "/revoke", Body: revoke, Repeatable: true})
	if err == nil && (key.KeyID != id || key.Status != api.StatusRevoked) {
		return api.Key{}, errStrayAnswer
	}
	return key, err
}

func keyPath(id receipt.KeyID) string { return "/admin/keys/" + id.String() }

// Deployers lists the deployers with their settings.
func (c *Client) Deployers(ctx context.Context) iter.Seq2[api.Deployer, error] {
	return c.FindDeployers(ctx, nil)
}

// Deployer returns one deployer's settings.
func (c *Client) Deployer(ctx context.Context, name string) (api.Deployer, error) {
	return Get[api.Deployer](ctx, c, deployerPath(name), nil)
}

// PatchDeployer changes a deployer's settings. It is never retried, because a late retry
// could lift a suspension that another admin made in the meantime.
func (c *Client) PatchDeployer(ctx context.Context, name string, patch api.PatchDeployer) (api.Deployer, error) {
	return Do[api.Deployer](ctx, c, Call{Method: http.MethodPatch, Path: deployerPath(name), Body: patch})
}

func deployerPath(name string) string { return "/admin/deployers/" + url.PathEscape(name) }

// CreateToken creates a token and returns its secret, which cannot be read again. It is
// never retried, because a retry could create a second token.
func (c *Client) CreateToken(ctx context.Context, create api.CreateToken) (api.NewToken, error) {
	return Do[api.NewToken](ctx, c, Call{Method: http.MethodPost, Path: "/admin/tokens", Body: create})
}

// Tokens lists the tokens, without their secrets.
func (c *Client) Tokens(ctx context.Context) iter.Seq2[api.Token, error] {
	return c.FindTokens(ctx, nil)
}

// DeleteToken deletes a token. It is never retried, because a retry would not find the
// token that the first attempt deleted.
func (c *Client) DeleteToken(ctx context.Context, id uuid.UUID) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodDelete, Path: "/admin/tokens/" + id.String()})
	return err
}

// Events lists who changed what in the registry, newest first.
func (c *Client) Events(ctx context.Context) iter.Seq2[api.Event, error] {
	return List[api.Event](ctx, c, "/admin/events", fullPages())
}
