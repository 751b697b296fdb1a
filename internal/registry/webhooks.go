package registry

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry/journal"
)

// MaxWebhooks bounds the connections and the memory that deliveries can take.
const MaxWebhooks = 256

// A Webhook is one that has not been deleted.
type Webhook struct {
	api.Webhook
	// Version is that of the event that created it. It hears of later events only.
	Version int64
}

// Wants reports whether the webhook subscribes to an event and may hear of it. consumer names
// the one whose verdicts the event is about, and is empty if it is about nobody's.
func (w *Webhook) Wants(event api.WebhookEvent, consumer string) bool {
	return slices.Contains(w.Events, event) && (w.Consumer == nil || consumer == "" || *w.Consumer == consumer)
}

// CreateWebhook adds a webhook. It returns an errkind.Conflict error if there are MaxWebhooks already.
func (r *Registry) CreateWebhook(ctx context.Context, actor Actor, request *api.CreateWebhook) (webhook api.Webhook, err error) {
	for _, err := range []error{CheckURL("url", request.URL), checkName("consumer", request.Consumer), checkWebhookEvents(request)} {
		if err != nil {
			return webhook, err
		}
	}
	events := slices.Compact(slices.Sorted(slices.Values(request.Events)))
	err = r.change(ctx, actor, func(c *change) error {
		if len(c.webhooks) >= MaxWebhooks {
			return errkind.Conflict.Errorf("a verifier can have %d webhooks: delete one first", MaxWebhooks)
		}
		webhook = api.Webhook{ID: uuid.New(), URL: request.URL, Events: events, Consumer: request.Consumer, CreatedAt: c.now}
		c.add(api.Event{Action: api.WebhookCreatedAction, Subject: webhook.ID.String(), Webhook: &webhook})
		return nil
	})
	return webhook, err
}

func checkWebhookEvents(request *api.CreateWebhook) error {
	allowed := api.WebhookEvents()
	whose := "a webhook"
	if request.Consumer != nil {
		allowed = api.ConsumerWebhookEvents()
		whose = "a consumer's webhook"
	}
	if len(request.Events) == 0 {
		return errkind.Invalid.Errorf("events must list at least one of %q", allowed)
	}
	for _, event := range request.Events {
		if !slices.Contains(allowed, event) {
			return errkind.Invalid.Errorf("events lists %.64q, but %s can have only %q", event, whose, allowed)
		}
	}
	return nil
}

// DeleteWebhook deletes a webhook. Once it has returned, no replica starts another attempt to
// deliver to it. An unknown id is an errkind.NotFound error.
func (r *Registry) DeleteWebhook(ctx context.Context, actor Actor, id uuid.UUID) error {
	return r.change(ctx, actor, func(c *change) error {
		webhook, err := c.NeedWebhook(id)
		if err != nil {
			return err
		}
		c.add(api.Event{Action: api.WebhookDeletedAction, Subject: id.String(), Webhook: &webhook.Webhook})
		return nil
	})
}

// AllWebhooks returns the webhooks, oldest first. The caller must not change them.
func (s *Snapshot) AllWebhooks() []*Webhook { return s.webhooks }

// Webhooks lists the webhooks that have not been deleted.
func (s *Snapshot) Webhooks(paging Paging) (api.Page[api.Webhook], error) {
	return page(s.webhookIDs, paging, func(id uuid.UUID) *api.Webhook {
		if webhook := s.Webhook(id); webhook != nil {
			return &webhook.Webhook
		}
		return nil
	})
}

// Webhook returns the webhook with this id, or nil if it is unknown or deleted.
func (s *Snapshot) Webhook(id uuid.UUID) *Webhook { return s.webhookByID.get(id, s.Version) }

// NeedWebhook is like Webhook, but returns an errkind.NotFound error in place of nil.
func (s *Snapshot) NeedWebhook(id uuid.UUID) (*Webhook, error) {
	if webhook := s.Webhook(id); webhook != nil {
		return webhook, nil
	}
	return nil, errkind.NotFound.Errorf("there is no webhook %s", id)
}

func (s *Snapshot) applyWebhookEvent(event *api.Event) {
	switch event.Action {
	case api.WebhookCreatedAction:
		id := event.Webhook.ID
		if _, known := s.webhookByID.find(id, s.Version); known {
			return // a deletion is final
		}
		webhook := &Webhook{Webhook: *event.Webhook, Version: event.Version}
		s.webhookByID.set(id, s.Version, webhook)
		s.webhookIDs = append(s.webhookIDs, id)
		s.webhooks = append(slices.Clip(s.webhooks), webhook)
	case api.WebhookDeletedAction:
		id := event.Webhook.ID
		s.webhookByID.set(id, s.Version, nil)
		s.webhooks = slices.DeleteFunc(slices.Clone(s.webhooks), func(webhook *Webhook) bool { return webhook.ID == id })
	}
}

// reapplyWebhooks treats lost webhooks as reapplyToken treats tokens: a deletion always wins.
func (c *change) reapplyWebhooks(lost []journal.Entry) {
	for _, group := range groupBy(lost, webhookSubject) {
		first := group[0].Event
		live, known := c.webhookByID.find(first.Webhook.ID, c.Version)
		deletion := slices.IndexFunc(group, func(entry journal.Entry) bool { return entry.Event.Action == api.WebhookDeletedAction })
		switch {
		case known && live == nil:
		case deletion >= 0:
			c.addAgain(api.Event{Action: api.WebhookDeletedAction, Webhook: first.Webhook}, group[deletion].Event, group)
		case !known && c.mayGrant(first):
			c.addAgain(api.Event{Action: api.WebhookCreatedAction, Webhook: first.Webhook}, first, group)
		}
	}
}

func webhookSubject(event *api.Event) string {
	if event.Webhook == nil {
		return ""
	}
	return event.Subject
}
