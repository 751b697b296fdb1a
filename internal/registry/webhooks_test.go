package registry

import (
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
)

func TestARollbackDoesNotBringADeletedWebhookBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original := new(timeline)
		webhook := &api.Webhook{ID: uuid.New()}
		for _, action := range []api.Action{api.WebhookCreatedAction, api.WebhookDeletedAction} {
			original.commit(t, func(c *change) { c.add(api.Event{Action: action, Subject: webhook.ID.String(), Webhook: webhook}) })
		}
		database := original.upTo(rapid.IntRange(0, 2).Draw(t, "events kept"))
		rolledBack := original.snapshot().replacedBy(database.records)
		database.commit(t, func(c *change) {
			c.Snapshot = rolledBack
			c.reapplyLostRestrictions()
		})
		got := rolledBack.Extend(database.records[rolledBack.Version:])
		if got.lacksRestrictions() || len(got.AllWebhooks()) > 0 {
			t.Fatalf("the registry has the webhooks %v, and lacks %v", got.AllWebhooks(), got.lostRestrictions)
		}
	})
}
