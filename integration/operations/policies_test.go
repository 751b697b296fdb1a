package operations_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestARestoreBringsBackPoliciesFromTheJournal(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	acme := s.Admin.Pin("acme")
	shop := s.Admin.Enrol("shop", api.RoleConsumer)
	bank := s.Admin.Enrol("bank", api.RoleConsumer)
	onlyGlobex := func(consumer string, mode api.PolicyMode) {
		policy := api.Policy{Consumers: []string{consumer}, Mode: mode, Expect: &api.Expect{Deployer: new("globex")}}
		s.Admin.Do("PUT", "/admin/policies/"+consumer, policy).Want(200, 201)
	}
	onlyGlobex("shop", api.PolicyMonitor)
	onlyGlobex("bank", api.PolicyEnforce)
	backup := backUp(t, s)
	onlyGlobex("shop", api.PolicyEnforce)
	s.Admin.Do("DELETE", "/admin/policies/bank", nil).Want(204)

	restored := restoreFrom(t, s, backup, s)
	applied := confirmAs(recoverAdmin(t, restored))
	if len(applied) != 2 || applied[0].Action != api.PolicySetAction || applied[1].Action != api.PolicyDeletedAction {
		t.Errorf("the admin was shown %+v", applied)
	}
	wantReason(t, shop.At(restored.URL), acme, api.PolicyDenied)
	wantReason(t, bank.At(restored.URL), acme, "")
	wantCleanAudit(t, restored.API.Reads, audit.Options{Key: restored.API.Translog.Key})
}
