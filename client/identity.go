package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

// RegisterIssuer registers a signer of JWTs. It is never retried, because a late retry could
// undo what another admin has done since.
func (c *Client) RegisterIssuer(ctx context.Context, register api.RegisterIssuer) (api.Issuer, error) {
	return Do[api.Issuer](ctx, c, Call{Method: http.MethodPost, Path: "/admin/issuers", Body: register})
}

// Issuers lists the registered issuers.
func (c *Client) Issuers(ctx context.Context) iter.Seq2[api.Issuer, error] {
	return List[api.Issuer](ctx, c, "/admin/issuers", fullPages())
}

// DeleteIssuer deletes an issuer and its bindings. It is never retried.
func (c *Client) DeleteIssuer(ctx context.Context, id uuid.UUID) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodDelete, Path: "/admin/issuers/" + id.String()})
	return err
}

// CreateBinding gives a workload a caller's name and role. It is never retried, because a late
// retry could bring back a binding that another admin has deleted.
func (c *Client) CreateBinding(ctx context.Context, create api.CreateBinding) (api.Binding, error) {
	return Do[api.Binding](ctx, c, Call{Method: http.MethodPost, Path: "/admin/bindings", Body: create})
}

// Bindings lists the bindings.
func (c *Client) Bindings(ctx context.Context) iter.Seq2[api.Binding, error] {
	return List[api.Binding](ctx, c, "/admin/bindings", fullPages())
}

// DeleteBinding deletes a binding, with immediate effect on every replica. It is never retried.
func (c *Client) DeleteBinding(ctx context.Context, id uuid.UUID) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodDelete, Path: "/admin/bindings/" + id.String()})
	return err
}

// EndSessions signs a person who uses single sign-on out of the console, in every browser.
func (c *Client) EndSessions(ctx context.Context, end api.EndSessions) error {
	_, err := c.exchange(ctx, Call{Method: http.MethodPost, Path: "/admin/sessions/end", Body: end, Repeatable: true})
	return err
}
