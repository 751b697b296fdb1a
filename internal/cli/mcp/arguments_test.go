package mcp_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func bundleOf(certified result) string {
	var signed map[string]string
	must.Do(json.Unmarshal(certified.Untrusted, &signed))
	return signed["bundle"]
}

func TestANullIsAcceptedExactlyWhereTheSchemaAllowsIt(t *testing.T) {
	server := servertest.Start(t)
	key, keyID := pinNewKey(t, server)
	signer, verifier := connect(t, "attest", key, server.Admin), connect(t, "verifierd", "", server.Admin)
	certify := func() result { return signer.call("certify_decision", arguments{"output": "1"}, true) }
	about := arguments{"receipt_id": certify().Findings["receipt_id"]}
	// valid returns arguments that succeed, and that give the output in another member than omitted.
	valid := func(tool, omitted string) arguments {
		in := arguments{"output": "1"}
		if omitted == "output" {
			in = arguments{"output_json": 1}
		}
		switch tool {
		case "certify_decision":
			return in
		case "verify_output":
			in["bundle"] = bundleOf(certify())
			return in
		case "search_verdicts":
			return arguments{}
		case "key_impact":
			return arguments{"key_id": keyID}
		}
		return maps.Clone(about)
	}

	allowed := 0
	for _, a := range []agent{signer, verifier} {
		for tool, err := range a.Tools(t.Context(), nil) {
			var schema jsonschema.Schema
			must.Do(json.Unmarshal(must.Get(json.Marshal(must.Get(tool, err).InputSchema)), &schema))
			resolved := must.Get(schema.Resolve(nil))
			for name := range schema.Properties {
				in := valid(tool.Name, name)
				in[name] = nil
				allows := resolved.Validate(in) == nil
				a.call(tool.Name, in, allows)
				if allows {
					allowed++
				}
			}
			if expect := schema.Properties["expect"]; expect != nil {
				for name := range expect.Properties {
					in := valid(tool.Name, "")
					in["expect"] = arguments{name: nil}
					if resolved.Validate(in) == nil {
						t.Errorf("the schema allows a null expect.%s", name)
					}
					a.call(tool.Name, in, false, name+" is null")
				}
			}
		}
	}
	if allowed < 10 {
		t.Errorf("only %d arguments may be null", allowed)
	}
}

func TestJSONOutputsAndTheParentsDeployer(t *testing.T) {
	server := servertest.Start(t)
	key, _ := pinNewKey(t, server)
	billing := server.Admin.Enrol("billing", api.RoleConsumer)
	signer, consumer := connect(t, "attest", key, billing), connect(t, "verifierd", "", billing)
	task := signer.call("certify_decision", arguments{"output": "task"}, true).Findings["receipt_id"]
	order := signer.call("certify_decision", arguments{"output_json": jsontext.Value(`{"to":"\u00e9","amount":1e2}`), "parent_receipt_id": task}, true)
	consumer.call("replay_decision", arguments{"receipt_id": order.Findings["receipt_id"]}, true, `{\"amount\":100,\"to\":\"é\"}`)

	for _, ambiguous := range []string{`{"to":"é","amount":1,"amount":100}`, `{"id":9007199254740993}`, `0.` + strings.Repeat("0", 9997) + "1e100000"} {
		signer.call("certify_decision", arguments{"output_json": jsontext.Value(ambiguous)}, false, "output_json")
		consumer.call("verify_output", arguments{"bundle": bundleOf(order), "output_json": jsontext.Value(ambiguous)}, false, "output_json")
	}
	signer.call("certify_decision", arguments{"output": "1", "output_json": 1}, false, "not both")

	in := arguments{"bundle": bundleOf(order), "output_json": arguments{"amount": 101, "to": "é"}}
	consumer.want(consumer.call("verify_output", in, false), "reason", "output_mismatch")
	in["output_json"] = jsontext.Value(`{"to":"é","amount":100.0}`)
	in["expect"] = arguments{"parent_deployer": "globex"}
	consumer.want(consumer.call("verify_output", in, false), "reason", "expectation_failed")
	in["expect"] = arguments{"parent_deployer": "acme"}
	consumer.want(consumer.call("verify_output", in, true), "accepted", true)
}
