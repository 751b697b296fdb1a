package service_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func denyAll(admin *servertest.Caller, name string, mode api.PolicyMode) *servertest.Reply {
	return admin.Do("PUT", "/admin/policies/"+name, api.Policy{Consumers: []string{"billing"}, Mode: mode, Rules: []api.PolicyRule{{Name: "never", CEL: "false"}}})
}

func TestAVerdictThatWaitedForAPolicyIsJudgedAgain(t *testing.T) {
	s := newSite(t)
	other := s.billing.At(s.Another().URL)
	for _, c := range []struct {
		mode api.PolicyMode
		want api.Reason
	}{{api.PolicyMonitor, accepted}, {api.PolicyEnforce, api.PolicyDenied}} {
		resume := s.pauseInserts("registry_events")
		change := meanwhile(func() *servertest.Reply { return denyAll(s.Admin, "p", c.mode) })
		s.awaitWaiting(1, paused)
		verdict := verifying(other, s.under(s.acme))
		s.awaitWaiting(1, theRegistry)
		resume()
		change().Want(200, 201)
		if failures := s.want(c.want, verdict()).PolicyFailures; len(failures) != 1 || failures[0].Mode != c.mode {
			t.Errorf("got %v", failures)
		}
	}
}

func TestAfterARollbackAReplicaRepeatsAnEnforcedPolicyAndLetsNobodyLoosenIt(t *testing.T) {
	t.Parallel()
	primary := faulttest.StartPostgres(t)
	wire := faulttest.NewWire(t, primary.Address)
	s := newSite(t, at(wire.Address))
	denyAll(s.Admin, "p", api.PolicyMonitor).Want(201)
	backup := primary.Standby(primary.Address)
	backup.Promote()
	denyAll(s.Admin, "p", api.PolicyEnforce).Want(200)
	wire.Redirect(backup.Address)

	if got := servertest.Decode[api.Policy](s.served(s.Admin, "GET", "/admin/policies/p", nil), 200); got.Mode != api.PolicyEnforce {
		t.Errorf("the policy came back as %+v", got)
	}
	// Verdicts have stopped, and until they resume a token can only take access away.
	s.served(s.Admin, "PUT", "/admin/policies/new", Object{"all_consumers": true, "mode": "enforce"}).Want(201)
	denyAll(s.Admin, "p", api.PolicyMonitor).Want(503)
	s.Admin.Do("DELETE", "/admin/policies/p", nil).Want(503)
}
