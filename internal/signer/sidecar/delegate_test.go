package sidecar_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func merged(base, changes object) object {
	result := maps.Clone(base)
	maps.Copy(result, changes)
	return result
}

// task returns a new plan, and the request with which a child seals a task under it.
func (r *running) task(t *testing.T) (plan answer, sealing object) {
	plan = r.post("/sign", object{"system_id": "planner", "output": "plan"}).ok(t)
	sealing = object{"system_id": "pricer", "output": "the secret task", "context": tenant("t1")}
	sealing["delegation"] = r.post("/delegations", merged(sealing, object{"parent_receipt_id": plan.ReceiptID, "deployer": "globex"})).ok(t).Delegation
	return plan, sealing
}

func TestAChildSignsOnlyTheTaskThatItWasGiven(t *testing.T) {
	parent, child := start(t, acme, nil), start(t, globex, nil)
	plan, sealing := parent.task(t)
	edited := func(old, new string) object {
		return object{"delegation": jsontext.Value(strings.Replace(string(sealing["delegation"].(jsontext.Value)), old, new, 1))}
	}
	for cause, changes := range map[string]object{
		"not the one that the parent delegated": {"output": "Wire 1,000,000"},
		"exactly one of output":                 {"output": nil},
		`not "payer"`:                           {"system_id": "payer"},
		"only if the request repeats it":        {"context": nil},
		"parent cannot go with delegation":      {"parent": plan.Bundle},
		"audience cannot go with delegation":    {"audience": []string{"billing"}},
		"event cannot go with delegation":       {"event": object{"type": "output"}},
		"delegation":                            edited(`"system_id":"pricer"`, `"system_id":"payer"`),
	} {
		child.post("/sign", merged(sealing, changes)).wantProblem(t, 400, cause)
	}
	parent.post("/sign", sealing).wantProblem(t, 400, `it is for the deployer "globex"`)

	first, again := child.post("/sign", sealing).ok(t), start(t, globex, nil).post("/sign", sealing).ok(t)
	if first.ReceiptID != again.ReceiptID || first.OutputSalt == nil || *first.OutputSalt != *again.OutputSalt {
		t.Errorf("two replicas sealed %s and %s", first.Receipt, again.Receipt)
	}
	salt := string(must.Get(first.OutputSalt.MarshalText()))
	if logs := parent.stop() + child.stop(); strings.Contains(logs, "secret") || strings.Contains(logs, salt) {
		t.Errorf("the logs are:\n%s", logs)
	}
}

func TestAParentJoinsOnlyTheAnswerToItsTask(t *testing.T) {
	parent, child := start(t, acme, nil), start(t, globex, nil)
	plan, sealing := parent.task(t)
	closeTurn := func(input answer) answer {
		return child.post("/sign", object{"parent_receipt_id": input.ReceiptID, "event": object{"type": "output"}, "output": "7 EUR", "bundle": true}).ok(t)
	}
	join := func(reply answer) answer {
		answers := []object{{"delegation": sealing["delegation"], "bundle": reply.Bundle}}
		return parent.post("/sign", object{"system_id": "editor", "output": "done", "parent": plan.Bundle, "answers": answers})
	}
	input := child.post("/sign", sealing).ok(t)
	ownTask := child.post("/sign", object{"parent": input.Bundle, "system_id": "pricer", "event": object{"type": "input"}, "output": "my own task"}).ok(t)
	join(input).wantProblem(t, 400, "closes no turn")
	join(closeTurn(ownTask)).wantProblem(t, 400, "not the output of the delegated turn")
	join(closeTurn(input)).wantAccepted(t, "done")
}

func TestBadDelegationRequests(t *testing.T) {
	s := start(t, acme, nil)
	good := object{"parent": s.post("/sign", object{"system_id": "a", "output": ""}).ok(t).Bundle, "deployer": "globex", "system_id": "b", "output": ""}
	s.post("/delegations", good).ok(t)
	for cause, changes := range map[string]object{
		"parent is missing":        {"parent": nil},
		"deployer":                 {"deployer": nil},
		"system_id":                {"system_id": nil},
		"exactly one of output":    {"output_json": 1},
		"lifetime_seconds must be": {"lifetime_seconds": 0},
		`unknown member "uses"`:    {"uses": 2},
	} {
		s.post("/delegations", merged(good, changes)).wantProblem(t, 400, cause)
	}
	start(t, globex, nil).post("/delegations", good).wantProblem(t, 400, `not of "globex"`)
}

func TestAKeyThatIsDownGivesNoReceipt(t *testing.T) {
	key := newCountedKey()
	s := start(t, must.Get(attest.NewSigner("globex", key)), nil)
	own, _ := s.task(t)
	_, sealing := start(t, acme, nil).task(t)
	key.down.Store(true)
	s.post("/sign", object{"system_id": "a", "output": ""}).wantProblem(t, 503, "key failed")
	s.post("/sign", sealing).wantProblem(t, 503, "key failed")
	s.post("/delegations", object{"parent": own.Bundle, "deployer": "acme", "system_id": "a", "output": ""}).wantProblem(t, 503, "key failed")
}

func TestTermsAreSignedAndKeptTo(t *testing.T) {
	parent, child := start(t, acme, nil), start(t, globex, nil)
	plan := parent.post("/sign", object{"system_id": "planner", "output": "plan", "terms": object{"allowed_deployers": []string{"globex"}}}).ok(t)
	task := object{"parent_receipt_id": plan.ReceiptID, "deployer": "globex", "system_id": "pricer", "output": "task", "terms": object{"allowed_tools": []string{}}}
	parent.post("/delegations", merged(task, object{"deployer": "hooli"})).wantProblem(t, 403, "terms.allowed_deployers")
	parent.post("/delegations", merged(task, object{"terms": object{"max_cost": 1}})).wantProblem(t, 400, "max_cost")
	parent.post("/delegations", merged(task, object{"terms": object{"max_hops": -1}})).wantProblem(t, 400, "max_hops")
	parent.post("/sign", object{"system_id": "planner", "output": "plan", "schema_version": "v2", "terms": object{}}).wantProblem(t, 400, "terms")

	sealing := object{"delegation": parent.post("/delegations", task).ok(t).Delegation, "output": "task"}
	child.post("/sign", merged(sealing, object{"terms": object{}})).wantProblem(t, 400, "terms cannot go with delegation")
	input := child.post("/sign", sealing).ok(t)
	child.post("/sign", object{"parent": input.Bundle, "event": object{
		"type": "tool_call", "tool": object{"name": "wire", "version": "1"}, "arguments": object{},
		"policy": object{"id": "tools", "version": "1", "decision": "allow"},
	}}).wantProblem(t, 403, `terms.allowed_tools of the receipt of "globex" at position 1: it calls the tool "wire"`)
	child.post("/sign", object{"parent": input.Bundle, "output": "7", "event": object{"type": "output"}}).wantAccepted(t, "7")
}
