package httpapi

import (
	"cmp"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
)

var eventParameters = slices.Concat(filters.Names(filters.Events), pagingParameters, []string{"order", "after"})

func listEvents(c *call, paging registry.Paging) (api.Page[api.Event], error) {
	page, err := findEvents(c, paging)
	c.Snapshot.AddChanges(page.Items)
	return page, err
}

func findEvents(c *call, paging registry.Paging) (none api.Page[api.Event], err error) {
	filter, err := registry.ParseEventFilter(c.query)
	if err != nil {
		return none, err
	}
	switch cmp.Or(c.query.Get("order"), "newest") {
	case "oldest":
		paging.Cursor = cmp.Or(paging.Cursor, c.query.Get("after"))
		return c.Snapshot.EventsOldestFirst(c.Caller.Role, filter, paging)
	case "newest":
		if c.query.Has("after") {
			return none, badRequest("after needs order=oldest")
		}
		return c.Snapshot.Events(c.Caller.Role, filter, paging)
	}
	return none, badRequest("order must be newest or oldest")
}
