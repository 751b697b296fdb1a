package companies_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// Neither sidecar has a partner listener or the other's address, and the parent's is not
// even running while the child works.
func TestSidecarsThatCannotReachEachOtherCompleteADelegation(t *testing.T) {
	t.Parallel()
	admin := startVerifier(t)
	acme, globex := enrolCompany(t, admin, "acme"), enrolCompany(t, admin, "globex")
	atAcme, atGlobex := admin.Enrol("acme-desk", api.RoleConsumer), admin.Enrol("globex-desk", api.RoleConsumer)
	task, context := object{"item": "bolts", "count": 100}, object{"tenant_id": "t1"}

	acme.serve(t, nil)
	plan := acme.post(t, "/sign", object{"system_id": "planner", "output": "Buy bolts.", "context": context}, http.StatusOK)
	delegation := acme.post(t, "/delegations", object{
		"parent_receipt_id": plan.ReceiptID, "deployer": "globex", "system_id": "pricer", "output_json": task, "context": context,
	}, http.StatusOK).Delegation
	acme.stop(t)

	globex.serve(t, nil)
	sealing := object{"delegation": delegation, "output_json": task, "context": context}
	verifyTask := func(input answer) api.Verdict {
		request := object{"bundle": input.Bundle, "output_json": task, "output_salt": input.OutputSalt,
			"expect": object{"parent_deployer": "acme", "event": "input"}}
		return servertest.Decode[api.Verdict](atGlobex.Do("POST", "/verify", request), http.StatusOK, http.StatusUnprocessableEntity)
	}
	input := globex.post(t, "/sign", sealing, http.StatusOK)
	wantAccepted(t, verifyTask(input))
	reply := globex.post(t, "/sign", object{
		"parent_receipt_id": input.ReceiptID, "event": object{"type": "output"}, "output": "7 EUR", "bundle": true,
	}, http.StatusOK).Bundle
	globex.stop(t)

	// A repeated task is caught, even by a replica that has another of the child's keys.
	replica := enrolCompany(t, admin, "globex")
	replica.serve(t, nil)
	if verdict := verifyTask(replica.post(t, "/sign", sealing, http.StatusOK)); verdict.Reason != api.NonceReplayed {
		t.Errorf("the repeated task got %q: %s", verdict.Reason, verdict.Detail)
	}
	replica.stop(t)

	verdict := atAcme.Verify(reply, "7 EUR")
	wantAccepted(t, verdict)
	if got, want := links(verdict), []string{"acme root", "globex cosigned", "globex not_needed"}; !slices.Equal(got, want) {
		t.Errorf("the chain is %q, want %q", got, want)
	}

	// The restarted parent has forgotten its chain, so it needs the whole bundle once.
	acme.serve(t, nil)
	joining := object{"system_id": "buyer", "output": "Order.", "context": context, "answers": []object{{"delegation": delegation, "bundle": reply}}}
	joining["parent_receipt_id"] = plan.ReceiptID
	acme.post(t, "/sign", joining, http.StatusNotFound)
	delete(joining, "parent_receipt_id")
	joining["parent"] = plan.Bundle
	wantAccepted(t, atAcme.Verify(acme.post(t, "/sign", joining, http.StatusOK).Bundle, "Order."))
}
