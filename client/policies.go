package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/verifierd/verifierd/api"
)

// Policies lists the policies.
func (c *Client) Policies(ctx context.Context) iter.Seq2[api.Policy, error] {
	return List[api.Policy](ctx, c, "/admin/policies", fullPages())
}

// Policy returns one policy.
func (c *Client) Policy(ctx context.Context, name string) (api.Policy, error) {
	return Get[api.Policy](ctx, c, policyPath(name), nil)
}

// PolicyResults sums up the verdicts that have failed a policy since a time or, if that is nil,
// since it was last changed.
func (c *Client) PolicyResults(ctx context.Context, name string, since *time.Time) (api.PolicyResults, error) {
	query := url.Values{}
	if since != nil {
		query.Set("since", since.UTC().Format(time.RFC3339Nano))
	}
	return Get[api.PolicyResults](ctx, c, policyPath(name)+"/results", query)
}

// PutPolicy creates the policy with policy.Name, or replaces it whole. The policy holds on every
// replica once the call returns. It is never retried, because a late retry could undo a change
// that another admin made in the meantime.
func (c *Client) PutPolicy(ctx context.Context, policy api.Policy) (api.Policy, error) {
	return Do[api.Policy](ctx, c, Call{Method: http.MethodPut, Path: policyPath(policy.Name), Body: policy})
}

// DeletePolicy deletes a policy. Like [Client.PutPolicy], it is never retried.
func (c *Client) DeletePolicy(ctx context.Context, name string) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodDelete, Path: policyPath(name)})
	return err
}

func policyPath(name string) string { return "/admin/policies/" + url.PathEscape(name) }
