package httpapi

import (
	"context"
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
)

func (a *API) webhookRoutes() []route {
	return []route{
		{method: "POST", path: "/admin/webhooks", operation: access.Administer, handle: withJSON(a.createWebhook)},
		{method: "GET", path: "/admin/webhooks", operation: access.Administer, handle: paged(listWebhooks), query: pagingParameters},
		{method: "GET", path: "/admin/webhooks/{id}", operation: access.Administer, handle: getWebhook},
		{method: "DELETE", path: "/admin/webhooks/{id}", operation: access.Administer, handle: a.deleteWebhook},
		{method: "GET", path: "/admin/webhooks/{id}/deliveries", operation: access.Administer, handle: withQueryTimeout(a.listDeliveries), query: append([]string{"state"}, pagingParameters...)},
		{method: "POST", path: "/admin/webhooks/{id}/deliveries/{delivery_id}/resend", operation: access.Administer, handle: withQueryTimeout(a.resendDelivery)},
		{method: "GET", path: "/recalls", operation: access.ReadEvidence, handle: paged(a.listRecalls), query: pagingParameters},
	}
}

func (a *API) createWebhook(c *call, body *api.CreateWebhook) error {
	webhook, err := a.Webhooks.Create(c.Context(), registry.By(c.Caller), body)
	c.w.Header().Set("Cache-Control", "no-store")
	return c.reply(http.StatusCreated, webhook, err)
}

func listWebhooks(c *call, paging registry.Paging) (api.Page[api.Webhook], error) {
	return c.Snapshot.Webhooks(paging)
}

// webhook returns the webhook that the path names.
func (c *call) webhook() (*registry.Webhook, error) {
	var id uuid.UUID
	if err := c.pathID("id", &id); err != nil {
		return nil, err
	}
	return c.Snapshot.NeedWebhook(id)
}

func getWebhook(c *call) error {
	webhook, err := c.webhook()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, webhook.Webhook, nil)
}

func (a *API) deleteWebhook(c *call) error {
	var id uuid.UUID
	if err := c.pathID("id", &id); err != nil {
		return err
	}
	if err := a.Registry.DeleteWebhook(c.Context(), registry.By(c.Caller), id); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (a *API) listDeliveries(ctx context.Context, c *call) error {
	webhook, err := c.webhook()
	if err != nil {
		return err
	}
	paging, err := c.paging()
	if err != nil {
		return err
	}
	page, err := a.Webhooks.Deliveries(ctx, a.Reads, webhook.ID, api.DeliveryState(c.query.Get("state")), paging)
	return c.reply(http.StatusOK, page, err)
}

func (a *API) resendDelivery(ctx context.Context, c *call) error {
	webhook, err := c.webhook()
	if err != nil {
		return err
	}
	var delivery uuid.UUID
	if err := c.pathID("delivery_id", &delivery); err != nil {
		return err
	}
	if err := a.Webhooks.Resend(ctx, webhook.ID, delivery); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (a *API) listRecalls(c *call, paging registry.Paging) (api.Page[api.Recall], error) {
	return a.Investigator.Recalls(c.Context(), c.Caller, c.Snapshot, paging)
}
