package console_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func TestPagesShowPolicyFailuresAndChanges(t *testing.T) {
	s := newScene(t)
	u := signedIn(t, s.responder)
	policy := api.Policy{AllConsumers: true, Mode: api.PolicyMonitor, Rules: []api.PolicyRule{{Name: "small", CEL: "consumer == '<b>'"}}}
	s.Admin.Do("PUT", "/admin/policies/payments", policy).Want(201)
	request := s.join()
	u.get(s.verify(request, "")).want(200, "Accepted", "Policy failures", "payments", "small", "monitored", "Policiesonly monitored")

	policy.Mode = api.PolicyEnforce
	s.Admin.Do("PUT", "/admin/policies/payments", policy).Want(200)
	u.get(s.verify(request, api.PolicyDenied)).want(200, "Policy failures", "enforced").lacks("Anybody could have written").
		want(200, "Expectation✓ passed", "Nonce✓ passed", "Policies✕ failed", "Replaynot reached")
	u.inspect(string(JSON(request))).want(200, "Not valid", "Policy failures", "Policies✕ failed")

	s.Admin.Do("DELETE", "/admin/policies/payments", nil).Want(204)
	u.get("/console/changes").want(200, "policy set payments: enforce mode, for all consumers", "consumer == '<b>'", "policy deleted payments")
	u.get(s.accepted).want(200, "Policiesnot run").lacks("Policy failures")
}
