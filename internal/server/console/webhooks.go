package console

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
)

// deliveriesTimeout limits the wait for a database that does not answer.
const deliveriesTimeout = 15 * time.Second

type webhooksPage struct {
	api.Page[api.Webhook]
	Events []eventChoice
}

// An eventChoice is one check box of the form that creates a webhook.
type eventChoice struct {
	Event  api.WebhookEvent
	Chosen bool
}

func listWebhooks(v *visit) (err error) {
	var page webhooksPage
	page.Page, err = v.admitted.Snapshot.Webhooks(v.paging())
	if err != nil {
		return err
	}
	for _, event := range api.WebhookEvents() {
		page.Events = append(page.Events, eventChoice{event, slices.Contains(v.Form["event"], string(event))})
	}
	return v.render("webhooks", "Webhooks", page)
}

func createWebhook(v *visit) (outcome, error) {
	request := &api.CreateWebhook{URL: v.field("url"), Consumer: v.optional("consumer")}
	for _, event := range v.Form["event"] {
		request.Events = append(request.Events, api.WebhookEvent(event))
	}
	if err := registry.CheckURL("the URL", request.URL); err != nil {
		return outcome{}, err
	}
	if request.Events == nil {
		return outcome{}, badRequest("choose at least one event")
	}
	created, err := v.api.Webhooks.Create(v.r.Context(), registry.By(v.Caller), request)
	return outcome{Message: "The webhook was created. This is its secret.", Secret: created.Secret, To: link("/webhooks/" + created.ID.String())}, err
}

type webhookPage struct {
	api.Page[api.Delivery]
	Webhook api.Webhook
	States  []api.DeliveryState
}

func (v *visit) webhook() (*registry.Webhook, error) {
	var id uuid.UUID
	if err := v.pathID(&id); err != nil {
		return nil, err
	}
	return v.admitted.Snapshot.NeedWebhook(id)
}

func showWebhook(v *visit) error {
	webhook, err := v.webhook()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), deliveriesTimeout)
	defer cancel()
	deliveries, err := v.api.Webhooks.Deliveries(ctx, v.api.Reads, webhook.ID, api.DeliveryState(v.Query.Get("state")), v.paging())
	return v.renderList("webhook", "Webhook deliveries", webhookPage{deliveries, webhook.Webhook, api.DeliveryStates()}, err)
}

func resendDelivery(v *visit) (outcome, error) {
	webhook, err := v.webhook()
	if err != nil {
		return outcome{}, err
	}
	delivery, err := uuid.Parse(v.field("delivery"))
	if err != nil {
		return outcome{}, badRequest("choose a delivery to send again")
	}
	return done("Delivery %s will be sent again now.", delivery), v.api.Webhooks.Resend(v.r.Context(), webhook.ID, delivery)
}

func deleteWebhook(v *visit) (outcome, error) {
	webhook, err := v.webhook()
	if err != nil {
		return outcome{}, err
	}
	result := outcome{Message: "The webhook was deleted.", To: link("/webhooks")}
	return result, v.api.Registry.DeleteWebhook(v.r.Context(), registry.By(v.Caller), webhook.ID)
}
