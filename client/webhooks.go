package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

// CreateWebhook creates a webhook and returns its secret, which cannot be read again. It is
// never retried, because a retry could create a second webhook.
func (c *Client) CreateWebhook(ctx context.Context, create api.CreateWebhook) (api.NewWebhook, error) {
	return Do[api.NewWebhook](ctx, c, Call{Method: http.MethodPost, Path: "/admin/webhooks", Body: create})
}

// Webhooks lists the webhooks, without their secrets.
func (c *Client) Webhooks(ctx context.Context) iter.Seq2[api.Webhook, error] {
	return List[api.Webhook](ctx, c, "/admin/webhooks", fullPages())
}

// DeleteWebhook deletes a webhook, whose pending deliveries are then never sent. It is never
// retried, because a retry would not find the webhook that the first attempt deleted.
func (c *Client) DeleteWebhook(ctx context.Context, id uuid.UUID) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodDelete, Path: webhookPath(id)})
	return err
}

// Deliveries lists a webhook's deliveries in one state, or in any if state is empty, newest first.
func (c *Client) Deliveries(ctx context.Context, webhook uuid.UUID, state api.DeliveryState) iter.Seq2[api.Delivery, error] {
	query := fullPages()
	if state != "" {
		query.Set("state", string(state))
	}
	return List[api.Delivery](ctx, c, webhookPath(webhook)+"/deliveries", query)
}

// ResendDelivery has a delivery sent again, with the same id and body.
func (c *Client) ResendDelivery(ctx context.Context, webhook, delivery uuid.UUID) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodPost, Path: webhookPath(webhook) + "/deliveries/" + delivery.String() + "/resend", Repeatable: true})
	return err
}

func webhookPath(id uuid.UUID) string { return "/admin/webhooks/" + id.String() }

// Recalls lists the accepts that rested on keys which have since been revoked, oldest revocation
// first. A consumer gets only its own. To poll for new ones, pass the Cursor of the last item that
// you handled. An empty cursor starts at the beginning.
func (c *Client) Recalls(ctx context.Context, cursor string) iter.Seq2[api.Recall, error] {
	query := fullPages()
	if cursor != "" {
		query.Set("cursor", cursor)
	}
	return List[api.Recall](ctx, c, "/recalls", query)
}
