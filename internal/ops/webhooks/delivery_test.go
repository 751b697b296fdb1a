package webhooks_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/ops/webhooks"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/testkit/webhooktest"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

func TestBadWebhooksAreRefused(t *testing.T) {
	s := newSite(t)
	const url = "https://127.0.0.1/hook"
	recalls := []api.WebhookEvent{api.VerdictsRecalledEvent}
	for _, c := range []struct {
		create api.CreateWebhook
		want   string
	}{
		{api.CreateWebhook{URL: "http://example.invalid/", Events: recalls}, "https, or http on loopback"},
		{api.CreateWebhook{URL: "http://localhost.example.invalid/", Events: recalls}, "https, or http on loopback"},
		{api.CreateWebhook{URL: "ftp://localhost/", Events: recalls}, "https, or http on loopback"},
		{api.CreateWebhook{URL: "https://me:secret@localhost/", Events: recalls}, "password"},
		{api.CreateWebhook{URL: "/hook", Events: recalls}, "absolute"},
		{api.CreateWebhook{URL: url + strings.Repeat("a", 2048), Events: recalls}, "at most"},
		{api.CreateWebhook{URL: url}, "at least one"},
		{api.CreateWebhook{URL: url, Events: []api.WebhookEvent{"verdict.recalled"}}, "can have only"},
		{api.CreateWebhook{URL: url, Events: []api.WebhookEvent{api.RegistryChangedEvent}, Consumer: new("billing")}, "a consumer's webhook"},
		{api.CreateWebhook{URL: url, Events: recalls, Consumer: new("")}, "consumer"},
	} {
		if body := string(s.Admin.Do("POST", "/admin/webhooks", c.create).Want(http.StatusBadRequest).Body); !strings.Contains(body, c.want) {
			t.Errorf("got %s, want %q", body, c.want)
		}
	}
}

func TestOnlyAdminsSeeWebhooksAndNobodySeesASecretAgain(t *testing.T) {
	s := newSite(t)
	siem := webhooktest.Subscribe(s.Admin, "", api.RegistryChangedEvent)
	receiver := webhooktest.Subscribe(s.Admin, "billing", api.VerdictsRecalledEvent)
	responder := s.Admin.Enrol("oncall", api.RoleResponder)
	for _, caller := range []*servertest.Caller{s.billing, responder} {
		caller.Do("POST", "/admin/webhooks", api.CreateWebhook{URL: receiver.URL, Events: receiver.Events}).Want(http.StatusForbidden)
		caller.Do("GET", receiver.Path()+"/deliveries", nil).Want(http.StatusForbidden)
	}
	s.equal(strings.Contains(string(responder.Do("GET", "/admin/events", nil).Body), "webhook"), false)
	for _, path := range []string{"/admin/webhooks", receiver.Path(), "/admin/events"} {
		body := string(s.Admin.Do("GET", path, nil).Want(http.StatusOK).Body)
		s.equal([]bool{strings.Contains(body, receiver.URL), strings.Contains(body, receiver.Secret[6:])}, []bool{true, false})
	}
	s.settle(siem)
	events := webhooktest.Data[api.Event](siem, api.RegistryChangedEvent)
	s.equal([]api.Action{events[0].Action, events[1].Action}, []api.Action{api.WebhookCreatedAction, api.TokenCreatedAction})
	s.equal(events[0].Webhook.URL+"/secret-path", receiver.URL)
}

func TestAFailedDeliveryIsRepeatedListedAndResent(t *testing.T) {
	s := newSite(t)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	receiver := webhooktest.Subscribe(s.Admin, "", api.KeyRevokedEvent)
	receiver.Answer(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP)
	s.revoke(s.acme)
	attempts := receiver.Await(2)
	s.equal(attempts[1].ID, attempts[0].ID)
	s.equal(attempts[1].WebhookMessage, attempts[0].WebhookMessage)

	webhooktest.Eventually(t, "the last attempt", func() bool {
		s.exec("UPDATE webhook_deliveries SET attempts = 83, due_at = now() WHERE attempts < 83")
		return len(s.deliveries(receiver, "?state=failed")) == 1
	})
	failed := s.deliveries(receiver, "")[0]
	s.equal([]string{failed.ID.String(), failed.LastError}, []string{attempts[0].ID, "the receiver answered 307, and redirects are not followed"})

	receiver.Answer(nil)
	s.Admin.Do("POST", receiver.Path()+"/deliveries/"+uuid.NewString()+"/resend", nil).Want(http.StatusNotFound)
	s.Admin.Do("POST", receiver.Path()+"/deliveries/"+failed.ID.String()+"/resend", nil).Want(http.StatusNoContent)
	s.revoke(s.globex)
	s.settle(receiver)
	page := servertest.Decode[api.Page[api.Delivery]](s.Admin.Do("GET", receiver.Path()+"/deliveries?state=delivered&limit=1", nil), http.StatusOK)
	s.equal(s.deliveries(receiver, "?cursor="+*page.NextCursor),
		[]api.Delivery{{ID: failed.ID, Type: api.KeyRevokedEvent, State: api.DeliveryDelivered, CreatedAt: failed.CreatedAt, Attempts: 1}})
}

func TestReceiversThatHangHoldUpNothingElse(t *testing.T) {
	s := newSite(t)
	var hanging []*webhooktest.Receiver
	for range 8 { // more than the dispatcher has connections
		receiver := webhooktest.Subscribe(s.Admin, "", api.KeyRevokedEvent)
		receiver.Answer(webhooktest.Hang)
		hanging = append(hanging, receiver)
	}
	s.revoke(s.acme)
	for _, receiver := range hanging {
		receiver.Await(1)
	}
	s.accept(s.billing, s.root(s.globex))
	quick := webhooktest.Subscribe(s.Admin, "", api.KeyRevokedEvent)
	s.revoke(s.globex)
	s.settle(quick)
	s.equal(len(quick.Attempts()), 1)
	s.equal(s.deliveries(hanging[0], "?state=delivered"), []api.Delivery{})
}

func TestADeletedWebhookGetsNothingMore(t *testing.T) {
	s := newSite(t)
	other := s.Another()
	deleted, kept := webhooktest.Subscribe(s.Admin, "", api.KeyRevokedEvent), webhooktest.Subscribe(s.Admin, "", api.KeyRevokedEvent)
	s.revoke(s.acme)
	s.settle(deleted, kept)
	s.Admin.At(other.URL).Do("DELETE", deleted.Path(), nil).Want(http.StatusNoContent)
	s.Admin.Do("DELETE", deleted.Path(), nil).Want(http.StatusNotFound)
	s.exec("UPDATE webhook_deliveries SET state = 'pending'")
	s.revoke(s.globex)
	s.settle(kept)
	s.equal([]int{len(deleted.Attempts()), len(kept.Attempts())}, []int{1, 3})
}

func TestForgedRowsAreNeverSigned(t *testing.T) {
	s := newSite(t)
	s.accept(s.billing, s.root(s.globex))
	s.revoke(s.globex) // before the webhooks
	toBilling, toSupport := webhooktest.Subscribe(s.Admin, "billing", api.VerdictsRecalledEvent), webhooktest.Subscribe(s.Admin, "support", api.VerdictsRecalledEvent)
	s.accept(s.billing, s.root(s.acme))
	s.revoke(s.acme)
	s.settle(toBilling, toSupport)

	s.exec(`INSERT INTO webhook_deliveries (id, webhook_id, type, body, mac)
		SELECT gen_random_uuid(), webhook_id, type, body || ' '::bytea, mac FROM webhook_deliveries`)
	s.exec("UPDATE webhook_deliveries SET webhook_id = $1, state = 'pending' WHERE state = 'delivered'", postgres.UUID(toSupport.ID))
	s.settle(toBilling, toSupport)
	s.equal([]int{len(toBilling.Attempts()), len(toSupport.Attempts())}, []int{1, 0})
	s.equal(s.API.Translog.Keyring.Alarm.Count(rowauth.Delivery), int64(2))

	// A copy of a webhook's event adds no webhook, and a cursor that is moved back only repeats.
	s.exec(`INSERT INTO registry_events (version, id, event, mac)
		SELECT (SELECT max(version) + 1 FROM registry_events), gen_random_uuid(), convert_to(replace(convert_from(event, 'UTF8'), $1, $2), 'UTF8'), mac
		FROM registry_events WHERE position('webhook_created' IN convert_from(event, 'UTF8')) > 0`, toBilling.ID.String(), uuid.NewString())
	s.exec("UPDATE webhook_cursors SET next_version = -5")
	s.settle(toBilling, toSupport)
	s.equal(len(must.Get(s.API.Registry.Fresh(t.Context())).AllWebhooks()), 2)
	s.equal(len(toBilling.Attempts()), 2)
	s.equal(toBilling.Attempts()[1].WebhookMessage, toBilling.Attempts()[0].WebhookMessage)
}

func TestAnAlertIsSentOnceHoweverOftenItIsRaised(t *testing.T) {
	s := newSite(t)
	other := s.Another()
	receiver := webhooktest.Subscribe(s.Admin, "", api.KeySetFailedEvent)
	for _, occurrence := range []string{"a", "a", "b"} {
		for _, replica := range []*servertest.Server{s.Server, other} {
			s.equal(replica.API.Webhooks.Raise(t.Context(), api.KeySetFailedEvent, occurrence, occurrence), nil)
		}
	}
	s.settle(receiver)
	s.equal(len(receiver.Attempts()), 2)
}

func TestStoppedVerdictsAreAnnounced(t *testing.T) {
	s := newSite(t)
	receiver := webhooktest.Subscribe(s.Admin, "billing", api.VerdictsStoppedEvent)
	s.accept(s.billing, s.root(s.acme))
	s.exec("DELETE FROM commit_marks")
	receiver.Await(1)
	s.equal(strings.Contains(webhooktest.Data[api.Stopped](receiver, api.VerdictsStoppedEvent)[0].Detail, "stopped"), true)
}

func TestBurstsAreSummedForTheirOwnConsumer(t *testing.T) {
	s := newSite(t)
	s.Admin.Do("PUT", "/admin/policies/watch", api.Policy{
		Name: "watch", Mode: api.PolicyMonitor, Consumers: []string{"billing"}, Rules: []api.PolicyRule{{Name: "only-acme", CEL: "leaf.deployer == 'acme'"}},
	}).Want(http.StatusCreated)
	toBilling := webhooktest.Subscribe(s.Admin, "billing", api.VerdictsRejectedEvent, api.MonitorFailedEvent)
	toSupport := webhooktest.Subscribe(s.Admin, "support", api.VerdictsRejectedEvent, api.MonitorFailedEvent)
	stranger := must.Get(attest.GenerateSigner("stranger"))
	for i := range 10 {
		s.accept(s.billing, s.root(s.globex))
		if i < 7 {
			s.billing.Verify(s.root(s.acme), "not ok")
			s.support.Verify(s.root(s.acme), "not ok")
		} else {
			s.billing.Verify(s.root(stranger), "ok")
		}
	}
	toBilling.Await(2)
	s.equal(webhooktest.Data[api.Burst](toBilling, api.VerdictsRejectedEvent)[0].Counts, []api.FailureCount{
		{Failure: api.Failure{Deployer: "acme", Reason: api.OutputMismatch}, Count: 7}, {Failure: api.Failure{Reason: api.KeyUnknown}, Count: 3},
	})
	s.equal(webhooktest.Data[api.Burst](toBilling, api.MonitorFailedEvent)[0].Counts, []api.FailureCount{
		{Failure: api.Failure{Deployer: "globex", Reason: api.PolicyDenied, Policy: "watch", Rule: "only-acme"}, Count: 10},
	})
	s.equal(s.deliveries(toSupport, ""), []api.Delivery{})
}

func TestOnlyOldFinishedDeliveriesAreDeleted(t *testing.T) {
	s := newSite(t)
	subscribe := func() *webhooktest.Receiver { return webhooktest.Subscribe(s.Admin, "", api.KeyRevokedEvent) }
	old, recent, down := subscribe(), subscribe(), subscribe()
	down.Answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	s.revoke(s.acme)
	s.settle(old, recent)
	down.Await(1)
	s.exec("UPDATE webhook_deliveries SET due_at = now() - interval '31 days' WHERE webhook_id <> $1", postgres.UUID(recent.ID))
	s.exec("UPDATE webhook_deliveries SET due_at = now() - interval '29 days' WHERE webhook_id = $1", postgres.UUID(recent.ID))
	s.equal(webhooks.Tidy(s.API.Webhooks, t.Context()), nil)
	s.equal([]int{len(s.deliveries(old, "")), len(s.deliveries(recent, "")), len(s.deliveries(down, ""))}, []int{0, 1, 1})
}
