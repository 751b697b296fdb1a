package client

import (
	"context"
	"iter"
	"net/url"

	"github.com/verifierd/verifierd/api"
)

// Consumers lists the consumers whose names contain text and that have this coverage, in order of
// name. An empty text or coverage matches any.
func (c *Client) Consumers(ctx context.Context, text string, coverage api.Coverage) iter.Seq2[api.Consumer, error] {
	query := fullPages()
	if text != "" {
		query.Set("q", text)
	}
	if coverage != "" {
		query.Set("coverage", string(coverage))
	}
	return List[api.Consumer](ctx, c, "/admin/consumers", query)
}

// Consumer returns one consumer.
func (c *Client) Consumer(ctx context.Context, name string) (api.Consumer, error) {
	return Get[api.Consumer](ctx, c, consumerPath(name), nil)
}

// RecallsOf summarises each revocation that recalled accepts of one consumer, newest first.
func (c *Client) RecallsOf(ctx context.Context, consumer string) iter.Seq2[api.RecallSummary, error] {
	return List[api.RecallSummary](ctx, c, consumerPath(consumer)+"/recalls", fullPages())
}

func consumerPath(name string) string { return "/admin/consumers/" + url.PathEscape(name) }
