package client

import (
	"context"
	"iter"
	"maps"
	"net/url"

	"github.com/verifierd/verifierd/api"
)

// Search returns the first few things of each kind that match a text, such as a name, an id, a
// digest or a public key.
func (c *Client) Search(ctx context.Context, text string) (api.Matches, error) {
	return Get[api.Matches](ctx, c, "/search", url.Values{"q": {text}})
}

// FindKeys lists the keys that match every filter. It takes q, status, deployer and sort.
func (c *Client) FindKeys(ctx context.Context, filters url.Values) iter.Seq2[api.Key, error] {
	return List[api.Key](ctx, c, "/admin/keys", merged(fullPages(), filters))
}

// FindDeployers lists the deployers that match every filter. It takes q, status and sort.
func (c *Client) FindDeployers(ctx context.Context, filters url.Values) iter.Seq2[api.Deployer, error] {
	return List[api.Deployer](ctx, c, "/admin/deployers", merged(fullPages(), filters))
}

// FindTokens lists the tokens that match every filter. It takes q, status and sort.
func (c *Client) FindTokens(ctx context.Context, filters url.Values) iter.Seq2[api.Token, error] {
	return List[api.Token](ctx, c, "/admin/tokens", merged(fullPages(), filters))
}

// CountVerdicts returns how many verdicts match every filter.
func (c *Client) CountVerdicts(ctx context.Context, filters url.Values) (int64, error) {
	return c.count(ctx, "/verdicts", filters)
}

// CountDeposits returns how many deposits match every filter.
func (c *Client) CountDeposits(ctx context.Context, filters url.Values) (int64, error) {
	return c.count(ctx, "/deposits", filters)
}

func (c *Client) count(ctx context.Context, path string, filters url.Values) (int64, error) {
	page, err := Get[api.Page[struct{}]](ctx, c, path, merged(url.Values{"count": {"true"}, "limit": {"1"}}, filters))
	if err != nil {
		return 0, err
	}
	if page.Total == nil {
		return 0, errStrayAnswer
	}
	return *page.Total, nil
}

// Breakdown counts the verdicts that match every filter, by consumer and by the deployer that failed.
func (c *Client) Breakdown(ctx context.Context, filters url.Values) (api.Breakdown, error) {
	return Get[api.Breakdown](ctx, c, "/verdicts/breakdown", filters)
}

// merged adds filters to a query, and returns it.
func merged(query, filters url.Values) url.Values {
	maps.Copy(query, filters)
	return query
}
