package httpapi_test

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/telemetry"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// onlyAcme is a policy for billing that a chain from acme to bolt fails.
func onlyAcme(mode string) Object {
	return Object{"consumers": []string{"billing"}, "mode": mode, "expect": Object{"allowed_deployers": []string{"acme"}}}
}

func wantFailures(t *testing.T, got []api.PolicyFailure, want ...string) {
	t.Helper()
	var texts []string
	for _, failure := range got {
		texts = append(texts, fmt.Sprint(failure.Policy, " ", failure.Rule, " ", failure.Mode))
	}
	if !slices.Equal(texts, want) {
		t.Errorf("got the failures %q, want %q", texts, want)
	}
}

func TestPoliciesAreSetReadAndDeleted(t *testing.T) {
	s := newSite(t)
	const path = "/admin/policies/payments"
	responder := s.Admin.Enrol("soc", api.RoleResponder)
	s.Admin.Do("PUT", path, onlyAcme("monitor")).Want(201)
	s.Admin.Do("PUT", path, onlyAcme("enforce")).Want(200)
	policy := servertest.Decode[api.Policy](responder.Do("GET", path, nil), 200)
	s.Admin.Do("PUT", path, policy).Want(200) // It is unchanged, so this makes no event.
	if listed := servertest.Decode[api.Page[api.Policy]](responder.Do("GET", "/admin/policies", nil), 200).Items; len(listed) != 1 || !listed[0].Equal(&policy) || policy.Mode != api.PolicyEnforce {
		t.Errorf("got %+v and %+v", policy, listed)
	}
	s.billing.Do("GET", path, nil).Want(403)
	responder.Do("PUT", path, onlyAcme("monitor")).Want(403)
	responder.Do("DELETE", path, nil).Want(403)
	s.Admin.Do("DELETE", path, nil).Want(204)
	wantProblem(t, s.Admin.Do("DELETE", path, nil), 404, "no policy")
	wantProblem(t, s.Admin.Do("GET", path, nil), 404, "no policy")

	var actions []api.Action
	for _, event := range servertest.Decode[api.Page[api.Event]](responder.Do("GET", "/admin/events", nil), 200).Items {
		if event.Subject == "payments" {
			actions = append(actions, event.Action)
		}
	}
	if !slices.Equal(actions, []api.Action{api.PolicyDeletedAction, api.PolicySetAction, api.PolicySetAction}) {
		t.Errorf("got the events %v", actions)
	}
}

func TestABadPolicyIsRefused(t *testing.T) {
	s := newSite(t)
	rule := func(name, cel string) Object { return Object{"name": name, "cel": cel} }
	for _, c := range []struct {
		member string
		value  any
		want   string
	}{
		{"mode", "", "mode must be"},
		{"name", "other", "the path names"},
		{"consumers", []string{}, "consumers must hold"},
		{"consumers", []string{"a", "a"}, "twice"},
		{"consumers", []string{""}, "each of consumers"},
		{"all_consumers", true, "not both"},
		{"expects", Object{}, "expects"},
		{"expect", Object{"max_hop": 1}, "max_hop"},
		{"expect", Object{"max_hops": nil}, "null"},
		{"rules", []Object{rule("a b", "true")}, "the name of rule 1"},
		{"rules", []Object{rule("r", "true"), rule("r", "true")}, "two rules"},
		{"rules", []Object{rule("max_hops", "true")}, "member of expect"},
		{"rules", []Object{rule("r", "leaf.deployr == 'x'")}, `rule "r": line 1, column 5`},
		{"rules", []Object{rule("r", strings.Repeat("x", 4000))}, "undeclared reference"},
		{"rules", slices.Repeat([]Object{rule("r", "true")}, api.MaxPolicyRules+1), "at most 32"},
	} {
		wantProblem(t, s.Admin.Do("PUT", "/admin/policies/p", With(onlyAcme("enforce"), c.member, c.value)), 400, c.want)
	}
	wantProblem(t, s.Admin.Do("PUT", "/admin/policies/a%20b", onlyAcme("enforce")), 400, "a policy's name")

	for i := range api.MaxPoliciesPerConsumer {
		s.Admin.Do("PUT", fmt.Sprint("/admin/policies/p", i), onlyAcme("monitor")).Want(201)
	}
	wantProblem(t, s.Admin.Do("PUT", "/admin/policies/more", onlyAcme("monitor")), 409, `name the consumer "billing"`)
	s.Admin.Do("PUT", "/admin/policies/p0", onlyAcme("enforce")).Want(200)
}

// Each route gets a change of its own to learn of, since any request brings a replica up to date.
func TestAPolicyHoldsAtOnceOnEveryRouteOfTheOtherReplica(t *testing.T) {
	s := newSite(t)
	billing := s.billing.At(s.Another().URL)
	for _, path := range []string{"/verify", "/verify/batch", "/inspect", "/inspect/batch"} {
		request := s.leaf().Request()
		check := func(want string) {
			t.Helper()
			reply := billing.Do("POST", path, request).Want(200, 422)
			reply.Status = 200
			if got := outcomesOf(t, reply)[0]; got != want {
				t.Errorf("%s: got %s, want %s", path, got, want)
			}
		}
		s.Admin.Do("PUT", "/admin/policies/p", onlyAcme("enforce")).Want(201)
		check("policy_denied")
		s.Admin.Do("DELETE", "/admin/policies/p", nil).Want(204)
		check("ok") // The denial spent nothing.
	}
}

func TestAVerdictListsEveryPolicyFailure(t *testing.T) {
	s := newSite(t, func(c *server.Config) { c.Telemetry = telemetry.New(nil) })
	s.Admin.Do("PUT", "/admin/policies/watch", Object{
		"all_consumers": true, "mode": "monitor", "rules": []Object{{"name": "small", "cel": "leaf.attributes.amount <= 100"}, {"name": "fine", "cel": "true"}},
	}).Want(201)
	request := s.leaf().Request(Object{"idempotency_key": "order-1"})
	first := wantVerdict(s.billing, request, accepted)
	wantFailures(t, first.PolicyFailures, "watch small monitor")
	wantFailures(t, wantVerdict(s.billing, With(request, "idempotency_key", "order-2"), api.NonceReplayed).PolicyFailures, "watch small monitor")
	wantFailures(t, wantVerdict(s.billing, With(request, "output", "other"), api.OutputMismatch).PolicyFailures)

	// A retry is judged by the policies of its own time.
	s.Admin.Do("PUT", "/admin/policies/payments", With(onlyAcme("enforce"), "expect.max_hops", 0)).Want(201)
	denied := wantVerdict(s.billing, request, api.PolicyDenied)
	wantFailures(t, denied.PolicyFailures, "payments allowed_deployers enforce", "payments max_hops enforce", "watch small monitor")
	if *denied.Position != 1 || !strings.Contains(denied.Detail, `policy "payments"`) {
		t.Errorf("got position %d: %s", *denied.Position, denied.Detail)
	}
	wantVerdict(s.Admin.Enrol("shipping", api.RoleConsumer), request, accepted)
	s.billing.Do("POST", "/receipts", s.leaf().Request()).Want(200, 201)
	s.Admin.Do("DELETE", "/admin/policies/payments", nil).Want(204)
	if retried := wantVerdict(s.billing, request, accepted); retried.ID != first.ID {
		t.Error("the retry got another verdict")
	}

	metrics := httptest.NewRecorder()
	promhttp.HandlerFor(s.API.Telemetry.Registry, promhttp.HandlerOpts{}).ServeHTTP(metrics, httptest.NewRequest("GET", "/", nil))
	for _, line := range []string{`{mode="monitor",policy="watch",rule="small"} 4`, `{mode="enforce",policy="payments",rule="max_hops"} 1`} {
		if !strings.Contains(metrics.Body.String(), "verifierd_policy_failures_total"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}
}
