package registry

import (
	"strconv"
	"time"

	"github.com/verifierd/verifierd/api"
)

// Paging asks for up to Limit items, after Cursor if that is not empty.
type Paging struct {
	Limit  int
	Cursor string
}

// Shown returns the key as admins see it: one whose window has run out is retired.
func Shown(key *api.Key, now time.Time) api.Key {
	shown := *key
	if key.Status == api.StatusActive && key.NotAfter != nil && !now.Before(*key.NotAfter) {
		shown.Status = api.StatusRetired
	}
	return shown
}

// page returns one page of a list, newest first, and skips the elements for which item returns
// nil. The list only grows, so an index is a stable cursor.
func page[K, T any](list []K, paging Paging, item func(K) *T) (api.Page[T], error) {
	var result api.Page[T]
	end := len(list)
	if paging.Cursor != "" {
		var err error
		end, err = parseCursor(paging.Cursor, len(list))
		if err != nil {
			return result, err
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
