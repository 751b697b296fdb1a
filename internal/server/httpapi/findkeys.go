package httpapi

import (
	"context"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
)

// FindKeys lists the pinned keys that match a filter. If the filter asks for those that await
// approval, it lists them from the latest fetch of each key set, since the registry lacks them.
func (a *API) FindKeys(ctx context.Context, snapshot *registry.Snapshot, filter registry.ListFilter, paging registry.Paging) (none registry.Found[api.Key], err error) {
	if filter.Status != string(api.StatusAwaitingApproval) {
		return snapshot.FindKeys(filter, a.Service.Now(), paging)
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	statuses, err := a.KeySets.Statuses(ctx, snapshot, registry.Paging{Limit: len(snapshot.Followed())})
	if err != nil {
		return none, err
	}
	return registry.FindAwaitingKeys(statuses.Items, filter, paging)
}
