package registry

import (
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// Paging asks for up to Limit items, after Cursor if that is not empty.
type Paging struct {
	Limit  int
	Cursor string
}

// Keys lists the keys of one deployer, or of all if the name is empty.
func (s *Snapshot) Keys(deployer string, paging Paging) (api.Page[api.Key], error) {
	ids := s.keyIDs
	now := time.Now()
	if deployer != "" {
		ids = s.keyIDsOf(deployer)
		slices.Reverse(ids)
	}
	// This avoids Key, which would keep every listed key decoded in memory.
	return page(ids, paging, func(id receipt.KeyID) *api.Key { return new(Shown(s.event(s.keys.get(id, s.Version)).Key, now)) })
}

// Shown returns the key as admins see it: one whose window has run out is retired.
func Shown(key *api.Key, now time.Time) api.Key {
	shown := *key
	if key.Status == api.StatusActive && key.NotAfter != nil && !now.Before(*key.NotAfter) {
		shown.Status = api.StatusRetired
	}
	return shown
}

// Deployers lists the deployers.
func (s *Snapshot) Deployers(paging Paging) (api.Page[api.Deployer], error) {
	return page(s.deployers, paging, func(first span) *api.Deployer { return new(s.Deployer(s.event(first).DeployerName())) })
}

// Tokens lists the tokens that have not been deleted.
func (s *Snapshot) Tokens(paging Paging) (api.Page[api.Token], error) {
	return page(s.tokenIDs, paging, func(id uuid.UUID) *api.Token { return s.tokens.get(id, s.Version) })
}

// page returns one page of a list, newest first, and skips the elements for which item returns
// nil. The list only grows, so an index is a stable cursor.
func page[K, T any](list []K, paging Paging, item func(K) *T) (api.Page[T], error) {
	var result api.Page[T]
	end := len(list)
	if paging.Cursor != "" {
		var err error
		end, err = strconv.Atoi(paging.Cursor)
		if err != nil || end < 1 || end > len(list) {
			return result, errkind.Invalid.Errorf("cursor is not a next_cursor of this list")
		}
	}
	for ; end > 0; end-- {
		next := item(list[end-1])
		if next == nil {
			continue
		}
		if len(result.Items) == paging.Limit {
			result.NextCursor = new(strconv.Itoa(end))
			break
		}
		result.Items = append(result.Items, *next)
	}
	return result, nil
}
