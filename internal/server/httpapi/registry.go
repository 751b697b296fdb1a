package httpapi

import (
	"net/http"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/receipt"
)

var listParameters = append([]string{"q", "status", "sort"}, pagingParameters...)

func (a *API) registryRoutes() []route {
	return []route{
		{method: "POST", path: "/admin/keys", operation: access.ManageKeys, handle: withJSON(a.pinKey)},
		{method: "POST", path: "/admin/keys/apply", operation: access.ManageKeys, handle: withJSON(a.applyKeys)},
		{method: "GET", path: "/admin/keys", operation: access.ReadKeys, handle: paged(a.listKeys), query: append([]string{"deployer"}, listParameters...)},
		{method: "GET", path: "/admin/keys/{key_id}", operation: access.ReadKeys, handle: a.getKey},
		{method: "POST", path: "/admin/keys/{key_id}/retire", operation: access.ManageKeys, handle: withJSON(a.retireKey)},
		{method: "POST", path: "/admin/keys/{key_id}/revoke", operation: access.ManageKeys, handle: withJSON(a.revokeKey)},
		{method: "GET", path: "/admin/deployers", operation: access.ReadKeys, handle: paged(listDeployers), query: listParameters},
		{method: "GET", path: "/admin/deployers/{name}", operation: access.ReadKeys, handle: getDeployer},
		{method: "PATCH", path: "/admin/deployers/{name}", operation: access.Administer, handle: withJSON(a.patchDeployer)},
		{method: "POST", path: "/admin/tokens", operation: access.Administer, handle: withJSON(a.createToken)},
		{method: "GET", path: "/admin/tokens", operation: access.Administer, handle: paged(a.listTokens), query: listParameters},
		{method: "DELETE", path: "/admin/tokens/{id}", operation: access.Administer, handle: deleteByID(a.Registry.DeleteToken)},
		{method: "GET", path: "/admin/events", operation: access.ReadRegistry, handle: paged(listEvents), query: eventParameters},
	}
}

// withJSON adapts a handler that takes a decoded JSON body.
func withJSON[T any](handle func(*call, *T) error) func(*call) error {
	return func(c *call) error {
		var body T
		if err := c.decode(&body); err != nil {
			return err
		}
		return handle(c, &body)
	}
}

// paged adapts a function that returns one page of a list.
func paged[T any](list func(*call, registry.Paging) (api.Page[T], error)) func(*call) error {
	return func(c *call) error {
		paging, err := c.paging()
		if err != nil {
			return err
		}
		page, err := list(c, paging)
		return c.reply(http.StatusOK, page, err)
	}
}

func (a *API) listKeys(c *call, paging registry.Paging) (api.Page[api.Key], error) {
	found, err := a.FindKeys(c.Context(), c.Snapshot, registry.ListFilterOf(c.query), paging)
	return found.Page, err
}

func listDeployers(c *call, paging registry.Paging) (api.Page[api.Deployer], error) {
	found, err := c.Snapshot.FindDeployers(registry.ListFilterOf(c.query), paging)
	return found.Page, err
}

func (a *API) listTokens(c *call, paging registry.Paging) (api.Page[api.Token], error) {
	found, err := c.Snapshot.FindTokens(registry.ListFilterOf(c.query), a.Service.Now(), paging)
	return found.Page, err
}

func (a *API) pinKey(c *call, body *api.PinKey) error {
	key, created, err := a.Registry.Pin(c.Context(), registry.By(c.Caller), body)
	if created {
		return c.reply(http.StatusCreated, key, err)
	}
	return c.reply(http.StatusOK, key, err)
}

func (a *API) applyKeys(c *call, body *api.ApplyKeys) error {
	applied, err := a.Registry.Apply(c.Context(), registry.By(c.Caller), body)
	return c.reply(http.StatusOK, applied, err)
}

// pinnedKey returns the key that the path names.
func (c *call) pinnedKey() (*api.Key, error) {
	var id receipt.KeyID
	if err := c.pathID("key_id", &id); err != nil {
		return nil, err
	}
	return c.Snapshot.NeedKey(id)
}

func (a *API) getKey(c *call) error {
	key, err := c.pinnedKey()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, registry.Shown(key, a.Service.Now()), nil)
}

func (a *API) retireKey(c *call, body *api.RetireKey) error {
	key, err := c.pinnedKey()
	if err != nil {
		return err
	}
	retired, err := a.Registry.Retire(c.Context(), registry.By(c.Caller), key.KeyID, body.NotAfter)
	return c.reply(http.StatusOK, retired, err)
}

func (a *API) revokeKey(c *call, body *api.RevokeKey) error {
	var id receipt.KeyID
	if err := c.pathID("key_id", &id); err != nil {
		return err
	}
	revoked, err := a.Registry.Revoke(c.Context(), registry.By(c.Caller), id, body)
	if err == nil && revoked.Deployer == "" {
		return c.reply(http.StatusOK, api.BarredKey{KeyID: id, Status: revoked.Status}, nil)
	}
	return c.reply(http.StatusOK, revoked, err)
}

func getDeployer(c *call) error {
	deployer, err := c.Snapshot.NeedDeployer(c.pathValue("name"))
	return c.reply(http.StatusOK, deployer, err)
}

func (a *API) patchDeployer(c *call, body *api.PatchDeployer) error {
	deployer, err := a.Registry.Patch(c.Context(), registry.By(c.Caller), c.pathValue("name"), body)
	return c.reply(http.StatusOK, deployer, err)
}

func (a *API) createToken(c *call, body *api.CreateToken) error {
	token, err := a.Registry.CreateToken(c.Context(), registry.By(c.Caller), body)
	c.w.Header().Set("Cache-Control", "no-store")
	return c.reply(http.StatusCreated, token, err)
}
