package httpapi

import (
	"net/http"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
)

func (a *API) policyRoutes() []route {
	return []route{
		{method: "GET", path: "/admin/policies", operation: access.ReadRegistry, handle: paged(listPolicies), query: pagingParameters},
		{method: "POST", path: "/admin/policies/backtest", operation: access.Administer, handle: withJSON(a.backtest), query: []string{"format"}},
		{method: "GET", path: "/admin/policies/{name}", operation: access.ReadRegistry, handle: getPolicy},
		{method: "GET", path: "/admin/policies/{name}/results", operation: access.Investigate, handle: a.getPolicyResults, query: []string{filters.Since}},
		{method: "PUT", path: "/admin/policies/{name}", operation: access.Administer, handle: withJSON(a.putPolicy)},
		{method: "DELETE", path: "/admin/policies/{name}", operation: access.Administer, handle: a.deletePolicy},
	}
}

func listPolicies(c *call, paging registry.Paging) (api.Page[api.Policy], error) {
	return c.Snapshot.Policies(paging)
}

func getPolicy(c *call) error {
	policy, err := c.Snapshot.NeedPolicy(c.pathValue("name"))
	return c.reply(http.StatusOK, policy, err)
}

func (a *API) getPolicyResults(c *call) error {
	results, err := a.Investigator.PolicyResults(c.Context(), c.Caller, c.Snapshot, c.pathValue("name"), c.query.Get(filters.Since))
	return c.reply(http.StatusOK, results, err)
}

func (a *API) putPolicy(c *call, policy *api.Policy) error {
	name := c.pathValue("name")
	if policy.Name != "" && policy.Name != name {
		return badRequest("the body names the policy %.100q, but the path names %.100q", policy.Name, name)
	}
	policy.Name = name
	created, err := a.Registry.PutPolicy(c.Context(), registry.By(c.Caller), policy)
	if created {
		return c.reply(http.StatusCreated, policy, err)
	}
	return c.reply(http.StatusOK, policy, err)
}

func (a *API) deletePolicy(c *call) error {
	if err := a.Registry.DeletePolicy(c.Context(), registry.By(c.Caller), c.pathValue("name")); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}
