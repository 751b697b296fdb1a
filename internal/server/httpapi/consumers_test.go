package httpapi_test

import (
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestConsumersAreListedWithTheirCoverage(t *testing.T) {
	s := servertest.Start(t)
	admin := must.Get(client.New(s.URL, s.Admin.Token))
	responder := s.Admin.Enrol("on-call", api.RoleResponder)
	for _, name := range []string{"billing", "billing", "Shipping/EU", "gone"} {
		s.Admin.Enrol(name, api.RoleConsumer)
	}
	must.Do(admin.DeleteToken(t.Context(), must.Get(admin.Consumer(t.Context(), "gone")).Tokens[0].ID))
	workload := api.Workload{Issuer: s.URL, Audience: "verifierd", Subject: "pod"}
	s.Admin.Do("POST", "/admin/issuers", api.IssuerSettings{URL: workload.Issuer}).Want(201)
	s.Admin.Do("POST", "/admin/bindings", api.CreateBinding{Workload: workload, Name: "pods", Role: api.RoleConsumer}).Want(201)
	must.Get(admin.PutPolicy(t.Context(), api.Policy{Name: "a", Consumers: []string{"billing", "planned"}, Mode: api.PolicyMonitor}))
	must.Get(admin.PutPolicy(t.Context(), api.Policy{Name: "b", Consumers: []string{"billing"}, Mode: api.PolicyEnforce}))

	for query, want := range map[string]string{
		"limit=1":            "[billing enforced 2 0 planned monitored 0 0 pods no_policy 0 1 Shipping/EU no_policy 1 0]",
		"coverage=no_policy": "[pods no_policy 0 1 Shipping/EU no_policy 1 0]",
		"q=SHIP":             "[Shipping/EU no_policy 1 0]",
	} {
		var got []any
		for consumer, err := range client.List[api.Consumer](t.Context(), admin, "/admin/consumers", must.Get(url.ParseQuery(query))) {
			must.Do(err)
			got = append(got, consumer.Name, consumer.Coverage, len(consumer.Tokens), len(consumer.Bindings))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%s lists %v, want %s", query, got, want)
		}
	}
	if seen := servertest.Decode[api.Consumer](responder.Do("GET", "/admin/consumers/Shipping%2FEU", nil), 200); seen.Tokens != nil {
		t.Errorf("a responder sees %+v", seen)
	}
	s.Admin.Do("GET", "/admin/consumers/gone", nil).Want(200)
	s.Admin.Do("GET", "/admin/consumers/on-call", nil).Want(404)
	s.Admin.Do("GET", "/admin/consumers?coverage=some", nil).Want(400)
}

func TestAConsumersRecallsAndAPolicysResultsAreSummedUp(t *testing.T) {
	s := servertest.Start(t)
	admin, issuer := must.Get(client.New(s.URL, s.Admin.Token)), issuertest.New(1, time.Now())
	billing, shipping := s.Admin.Enrol("billing", api.RoleConsumer), s.Admin.Enrol("shipping", api.RoleConsumer)
	acme, globex := issuer.NewKey("acme"), issuer.NewKey("globex")
	for deployer, key := range map[string]*issuertest.Key{"acme": acme, "globex": globex} {
		s.Admin.Do("POST", "/admin/keys", issuertest.Object{"deployer": deployer, "public_key": key.PublicKey}).Want(201)
	}
	policy := api.Policy{Name: "p", AllConsumers: true, Mode: api.PolicyMonitor, Expect: &api.Expect{Deployer: new("globex")}}
	must.Get(admin.PutPolicy(t.Context(), policy))
	accept := func(consumer *servertest.Caller, key *issuertest.Key) api.Verdict {
		return servertest.Decode[api.Verdict](consumer.Do("POST", "/verify", issuertest.JSON(issuer.Sign(key, nil, receipt.LinkedList).Request())), 200)
	}
	var newest api.Verdict
	for range 4 {
		newest = accept(billing, acme)
	}
	accept(shipping, acme)
	accept(shipping, globex)

	results := must.Get(admin.PolicyResults(t.Context(), "p", nil))
	if results.Failed != 5 || results.Partial || results.ByRule[0].Name != "deployer" || results.ByDeployer[0].Name != "acme" ||
		results.ByConsumer[0].WouldDeny != 4 || results.ByConsumer[0].Examples[0] != newest.ID {
		t.Errorf("the results are %+v", results)
	}

	for _, key := range []*issuertest.Key{acme, globex} {
		s.Admin.Do("POST", "/admin/keys/"+key.KeyID.String()+"/revoke", issuertest.Object{"reason": "stolen"}).Want(200)
	}
	recalls := must.Get(client.Collect(admin.RecallsOf(t.Context(), "billing")))
	if len(recalls) != 1 || recalls[0].Deployer != "acme" || !recalls[0].More || recalls[0].Examples[0] != newest.ID {
		t.Errorf("billing's recalls are %+v", recalls)
	}
	recalls = must.Get(client.Collect(admin.RecallsOf(t.Context(), "shipping")))
	if len(recalls) != 2 || recalls[0].Deployer != "globex" || slices.ContainsFunc(recalls, func(r api.RecallSummary) bool { return r.More || len(r.Examples) != 1 }) {
		t.Errorf("shipping's recalls are %+v", recalls)
	}

	policy.Mode = api.PolicyEnforce
	must.Get(admin.PutPolicy(t.Context(), policy))
	if results := must.Get(admin.PolicyResults(t.Context(), "p", nil)); results.Failed != 0 {
		t.Errorf("the results of the old policy still count: %+v", results)
	}
	if results := must.Get(admin.PolicyResults(t.Context(), "p", new(time.Now().Add(-time.Hour)))); results.Failed != 5 {
		t.Errorf("the last hour's results are %+v", results)
	}
}
