package client

import (
	"context"
	"errors"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

// followInterval is how long FollowEvents waits before it asks for newer events.
const followInterval = time.Second

// SearchEvents lists the registry events that match the query parameters of GET /admin/events.
// They come newest first, unless the query has order=oldest.
func (c *Client) SearchEvents(ctx context.Context, query url.Values) iter.Seq2[api.Event, error] {
	paged := fullPages()
	maps.Copy(paged, query)
	return List[api.Event](ctx, c, "/admin/events", paged)
}

// FollowEvents yields the registry events that match the filters, oldest first, and then each new
// one, until ctx ends. It starts after the event with the given id, or at the first for [uuid.Nil].
//
// It yields every error, and tries again if the loop goes on. If a restore has lost the event that
// it would continue from, it starts again at the first, so skip the ids that you have seen.
func (c *Client) FollowEvents(ctx context.Context, filters url.Values, after uuid.UUID) iter.Seq2[api.Event, error] {
	return func(yield func(api.Event, error) bool) {
		query := url.Values{}
		maps.Copy(query, filters)
		query.Set("order", "oldest")
		if after != uuid.Nil {
			query.Set("after", after.String())
		}
		for {
			for event, err := range c.SearchEvents(ctx, query) {
				if ctx.Err() != nil || !yield(event, err) {
					return
				}
				if err == nil {
					query.Set("after", event.ID.String())
				} else if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusConflict {
					query.Del("after")
				}
			}
			select {
			case <-time.After(followInterval):
			case <-ctx.Done():
				return
			}
		}
	}
}
