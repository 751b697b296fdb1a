package httpapi

import (
	"net/http"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
)

func (a *API) consumerRoutes() []route {
	return []route{
		{method: "GET", path: "/admin/consumers", operation: access.ReadRegistry, handle: paged(listConsumers), query: append([]string{"q", "coverage"}, pagingParameters...)},
		{method: "GET", path: "/admin/consumers/{name}", operation: access.ReadRegistry, handle: getConsumer},
		{method: "GET", path: "/admin/consumers/{name}/recalls", operation: access.Investigate, handle: paged(a.listConsumerRecalls), query: pagingParameters},
	}
}

func listConsumers(c *call, paging registry.Paging) (api.Page[api.Consumer], error) {
	filter := registry.ConsumerFilter{Text: c.query.Get("q"), Coverage: api.Coverage(c.query.Get("coverage"))}
	return c.Snapshot.Consumers(c.Caller.Role, filter, paging)
}

func getConsumer(c *call) error {
	consumer, err := c.Snapshot.NeedConsumer(c.Caller.Role, c.pathValue("name"))
	return c.reply(http.StatusOK, consumer, err)
}

func (a *API) listConsumerRecalls(c *call, paging registry.Paging) (api.Page[api.RecallSummary], error) {
	return a.Investigator.RecallsOf(c.Context(), c.Caller, c.Snapshot, c.pathValue("name"), paging)
}
