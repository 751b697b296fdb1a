package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

const (
	// failedPolicy is the policy that a tenth of the accepts have failed in monitor mode.
	failedPolicy = "payments"
	// leakedKeys is how many signers, the last ones, are revoked for the recalls. That fills a page.
	leakedKeys = 20
	// consumerTokens is how many consumers get a token. Each token causes a webhook's delivery.
	consumerTokens = 200
)

// consumerPages gives the pages about consumers, policies and webhooks something to show, and
// returns their rows. Call stop once they have been timed.
func (b *bench) consumerPages() (rows []row, stop func()) {
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	var answer bytes.Buffer
	var webhook api.NewWebhook
	must.Do(b.server.Call("POST", "/admin/webhooks", api.CreateWebhook{URL: receiver.URL, Events: []api.WebhookEvent{api.RegistryChangedEvent}}, &answer))
	must.Do(json.Unmarshal(answer.Bytes(), &webhook))
	webhookPath := "/webhooks/" + webhook.ID.String()

	for i := range consumerTokens {
		must.Do(b.server.Call("POST", "/admin/tokens", api.CreateToken{Name: name("consumer", i), Role: api.RoleConsumer}, io.Discard))
	}
	policy := api.Policy{Consumers: []string{name("consumer", 0), name("consumer", 2), name("consumer", 4)}, Mode: api.PolicyMonitor, Expect: &api.Expect{MaxDepth: new(3)}}
	must.Do(b.server.Call("PUT", "/admin/policies/"+failedPolicy, policy, io.Discard))
	for _, signer := range signers[deployers-leakedKeys:] {
		must.Do(b.server.Call("POST", "/admin/keys/"+signer.KeyID().String()+"/revoke", map[string]string{"reason": "made up for a benchmark"}, io.Discard))
	}
	for delivered := 0; delivered < consumerTokens; time.Sleep(100 * time.Millisecond) {
		b.query("SELECT count(*) FROM webhook_deliveries WHERE state = 'delivered' AND webhook_id = '"+webhook.ID.String()+"'", &delivered)
	}

	for _, page := range [][2]string{
		{"consumers", "/consumers"}, {"a consumer with a page of recalls", "/consumer?name=consumer-1"},
		{"policies", "/policies"}, {"a policy that a tenth failed", "/policy?name=" + failedPolicy + "&since=30d"},
		{"the policy editor", "/policy/edit?name=" + failedPolicy}, {"keys that await approval, with none", "/approvals"},
		{"webhooks", "/webhooks"}, {"a webhook's deliveries", webhookPath},
	} {
		rows = append(rows, row{page[0], func(int) string { return page[1] }})
	}
	return rows, func() {
		must.Do(b.server.Call("DELETE", "/admin"+webhookPath, nil, io.Discard))
		receiver.Close()
	}
}
