package httpapi

import (
	"context"
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
)

func (a *API) identityRoutes() []route {
	return []route{
		{method: "POST", path: "/admin/issuers", operation: access.Administer, handle: withJSON(a.registerIssuer)},
		{method: "GET", path: "/admin/issuers", operation: access.Administer, handle: paged(listIssuers), query: pagingParameters},
		{method: "DELETE", path: "/admin/issuers/{id}", operation: access.Administer, handle: deleteByID(a.Registry.DeleteIssuer)},
		{method: "POST", path: "/admin/bindings", operation: access.Administer, handle: withJSON(a.createBinding)},
		{method: "GET", path: "/admin/bindings", operation: access.Administer, handle: paged(listBindings), query: pagingParameters},
		{method: "DELETE", path: "/admin/bindings/{id}", operation: access.Administer, handle: deleteByID(a.Registry.DeleteBinding)},
		{method: "POST", path: "/admin/sessions/end", operation: access.Administer, handle: withJSON(a.endSessions)},
	}
}

// deleteByID adapts a function that deletes what the path's id names.
func deleteByID(remove func(context.Context, registry.Actor, uuid.UUID) error) func(*call) error {
	return func(c *call) error {
		var id uuid.UUID
		if err := c.pathID("id", &id); err != nil {
			return err
		}
		if err := remove(c.Context(), registry.By(c.Caller), id); err != nil {
			return err
		}
		c.w.WriteHeader(http.StatusNoContent)
		return nil
	}
}

func listIssuers(c *call, paging registry.Paging) (api.Page[api.Issuer], error) {
	return c.Snapshot.Issuers(paging)
}

func listBindings(c *call, paging registry.Paging) (api.Page[api.Binding], error) {
	return c.Snapshot.Bindings(paging)
}

func (a *API) registerIssuer(c *call, body *api.RegisterIssuer) error {
	issuer, err := a.Registry.RegisterIssuer(c.Context(), registry.By(c.Caller), body)
	return c.reply(http.StatusCreated, issuer, err)
}

func (a *API) createBinding(c *call, body *api.CreateBinding) error {
	binding, created, err := a.Registry.CreateBinding(c.Context(), registry.By(c.Caller), body)
	if created {
		return c.reply(http.StatusCreated, binding, err)
	}
	return c.reply(http.StatusOK, binding, err)
}

func (a *API) endSessions(c *call, body *api.EndSessions) error {
	if err := a.Registry.EndSessions(c.Context(), registry.By(c.Caller), body); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}
