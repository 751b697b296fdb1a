package mcp_test

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// Each "<" takes one byte in a result, and twelve once the SDK has escaped both copies. The
// results here are therefore small before escaping, and would overflow the client after it.
func TestNoResultOverflowsTheClient(t *testing.T) {
	server := servertest.Start(t)
	key, keyID := pinNewKey(t, server)
	acme := must.Get(attest.LoadSigner("acme", key))
	signer, verifier := connect(t, "attest", key, server.Admin), connect(t, "verifierd", "", server.Admin)
	name := strings.Repeat("<", receipt.MaxNameBytes)

	attributes := jsontext.Value(`{"a":"` + strings.Repeat("<", 60_000) + `"}`)
	var wide *attest.Chain
	for range 20 {
		wide = must.Get(acme.Sign(t.Context(), attest.Statement{System: "desk", Parent: wide, Attributes: attributes}))
	}
	server.Admin.Do("POST", "/receipts", api.Request{Bundle: wide.Bundle()}).Want(201)
	verifier.call("get_decision_history", arguments{"receipt_id": wide.Leaf().ID}, false, "ask for less")
	verifier.call("get_decision_history", arguments{"receipt_id": wide.Leaf().ID, "limit": 10}, true)

	certified := signer.call("certify_decision", arguments{"output": "x", "parent_receipt_id": wide.Leaf().ID}, true)
	if certified.Findings["receipt_id"] == nil || !strings.Contains(certified.Summary, "left out") {
		t.Errorf("a deposit with a large bundle gave %.200v", certified)
	}

	content := []byte(strings.Repeat("<", 16<<10))
	var retained *attest.Chain
	for range 60 {
		retained = must.Get(acme.Sign(t.Context(), attest.Statement{System: "desk", Parent: retained, Output: content}))
		server.Admin.Do("POST", "/receipts", api.Request{Bundle: retained.Bundle(), Output: new(string(content)), Retain: true}).Want(201)
	}
	verifier.call("replay_decision", arguments{"receipt_id": retained.Leaf().ID}, false, "ask for less")

	var long *attest.Chain
	for range 2000 {
		long = must.Get(acme.Sign(t.Context(), attest.Statement{System: name, Instance: name[:200] + receipt.NewSalt().String()[:16], Parent: long}))
	}
	accepted := verifier.call("verify_output", arguments{"bundle": jsontext.Value(must.Get(long.MarshalJSON())), "output": ""}, true)
	if accepted.Findings["accepted"] != true || !strings.Contains(accepted.Summary, "left out") {
		t.Errorf("an accept of a long chain gave %.200v", accepted)
	}
	verifier.call("search_verdicts", arguments{"accepted": true}, false, "ask for less")
	verifier.want(verifier.call("key_impact", arguments{"key_id": keyID}, true), "accepted_verdicts", 1.0)

	// An error may quote an argument that a producer chose.
	verifier.call("key_impact", arguments{strings.Repeat("<", 1<<20): 1, "key_id": keyID}, false)
}
