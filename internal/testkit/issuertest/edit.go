package issuertest

import (
	"encoding/hex"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// An Edit changes a receipt.
type Edit func(*Receipt)

// Set puts a value at a dotted path in the payload.
func Set(path string, value any) Edit {
	return func(r *Receipt) { r.Payload = With(r.Payload, path, value) }
}

// All makes several edits in turn.
func All(edits ...Edit) Edit {
	return func(r *Receipt) {
		for _, edit := range edits {
			edit(r)
		}
	}
}

// V2 writes the payload in the older version, in which only a linked list has a prev_hash.
func V2(r *Receipt) {
	Set("schema_version", "v2")(r)
	if r.Payload["chain_proof"].(Object)["design"] != "linked_list" {
		Set("chain_proof.prev_hash", nil)(r)
	}
}

// Releasing replaces the output.
func Releasing(output string) Edit {
	return func(r *Receipt) {
		r.Output = output
		Set("output_hash", Sum(output))(r)
	}
}

// Salted salts the hash of the output that the receipt has so far. The salt is in hex.
func Salted(salt string) Edit {
	return func(r *Receipt) {
		Set("output_hash", Sum(string(must.Get(hex.DecodeString(salt+Sum(r.Output))))))(r)
		Set("output_salted", true)(r)
	}
}

// CoSignedBy replaces the co-signers. Each is listed under its key's deployer.
func CoSignedBy(keys ...*Key) Edit {
	return func(r *Receipt) {
		names := []string{}
		for _, key := range keys {
			names = append(names, key.Deployer)
		}
		r.coSigners = keys
		Set("chain_proof.co_signers", names)(r)
	}
}

// Segment makes the receipt the piece of a stream that follows previous, which is nil for the first.
func Segment(session string, previous *Receipt, final bool) Edit {
	segment := Object{"session_id": session, "index": 0, "prev": nil, "final": final}
	if previous != nil {
		segment["index"], segment["prev"] = previous.Payload["segment"].(Object)["index"].(int)+1, previous.ID
	}
	return All(Set("segment", segment), Set("binding_scope", "per_n_tokens"), Set("instance_id", "streamer"))
}

func step(event Object) Edit { return All(Set("event", event), Set("instance_id", "tracer")) }

// Input opens a turn.
func Input() Edit { return step(Object{"type": "input"}) }

// Call records a tool call, with the decision "allow" or "deny".
func Call(id, decision string) Edit {
	return step(Object{
		"type": "tool_call", "call_id": id, "tool": Object{"name": "search", "version": "1"}, "arguments": Object{"query": id},
		"policy": Object{"id": "tools", "version": "1", "decision": decision},
	})
}

// Result records what a call returned.
func Result(id string) Edit {
	return step(Object{"type": "tool_result", "call_id": id, "status": 200, "latency_ms": 1.5})
}

// Answer closes a turn that had this many calls.
func Answer(calls int) Edit { return step(Object{"type": "output", "tool_calls": calls}) }
