package attest_test

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/receipt"
)

type members = map[string]any

// A hostileParent holds a real key, and writes delegations by hand from the specification.
type hostileParent struct {
	key    ed25519.PrivateKey
	signer *attest.Signer
}

func newHostileParent() hostileParent {
	key := newKey()
	return hostileParent{key, must(attest.NewSigner("acme", key))}
}

// delegation returns a delegation whose draft has these changes. It derives the
// identifiers that the changes do not set and co-signs the result, so that only the
// changes themselves can be the reason for a refusal.
func (h hostileParent) delegation(changes members) members {
	honest := must(h.signer.Delegate(ctx, quoteTask(under(nil, h.signer))))
	var message members
	if err := json.Unmarshal(must(honest.MarshalJSON()), &message); err != nil {
		panic(err)
	}
	draft := message["draft"].(members)
	canonical := func() *receipt.Draft { return must(receipt.ParseDraft(must(json.Marshal(draft)))) }

	maps.Copy(draft, changes)
	draft["nonce"] = strings.Repeat("0", 32)
	draft["instance_id"] = strings.Repeat("0", 32)
	seed := must(hex.DecodeString(message["seed"].(string)))
	digest := receipt.Sum(slices.Concat([]byte("verifierd.delegation.v1"), seed, canonical().SignedBytes())).String()
	draft["nonce"] = digest[:32]
	draft["instance_id"] = digest[32:]
	maps.Copy(draft, changes)

	manifest := canonical().AppendManifest(nil, honest.Parent().Leaf().ID)
	message["signature_hex"] = hex.EncodeToString(ed25519.Sign(h.key, manifest))
	return message
}

func sealMessage(message members) (*attest.Chain, error) {
	delegation, err := attest.ParseDelegation(must(json.Marshal(message)))
	if err != nil {
		return nil, err
	}
	return globex.Seal(ctx, delegation, receivedQuote)
}

func TestAHostileParentCanClaimNothingElseInTheChildsName(t *testing.T) {
	parent := newHostileParent()
	child := expectingInputFrom("acme", attesttest.NewConsumer(parent.signer, globex))
	if err := child.Accept(must(sealMessage(parent.delegation(nil))), quote); err != nil {
		t.Fatalf("with no change: %v", err)
	}

	earlier := under(nil, globex).Leaf()
	for name, value := range (members{
		"nonce":          earlier.Nonce,
		"instance_id":    earlier.InstanceID,
		"attributes":     members{"approved": true},
		"audience":       []string{"billing"},
		"certifications": []string{"iso-27001"},
		"incident_count": 9,
		"max_children":   0,
		"prev_turn_hash": earlier.ID,
		"depends_on":     []receipt.Hash{earlier.ID},
		"binding_scope":  "per_session",
		"output_salted":  false,
		"ancestry_depth": 2,
		"parent_id":      "another",
		"context":        members{},
		"created_at":     time.Now().In(time.FixedZone("", 3600)),
		"segment":        members{"session_id": "s", "index": 0, "prev": nil, "final": true},
		"event":          members{"type": "tool_result", "call_id": "c", "status": 200, "latency_ms": 1},
		"lifecycle":      receipt.Lifecycle{Event: receipt.LifecycleBranch, BranchIndex: 1},
		"chain_proof":    receipt.Proof{Design: receipt.SignedDAG, PrevHash: receipt.CommitTo(earlier.ID), CoSigners: []string{"acme", "globex", "notary"}},
	}) {
		wantBadDelegation(t, errorOf(sealMessage(parent.delegation(members{name: value}))), fmt.Sprintf("%q", name))
	}

	in := func(d time.Duration) time.Time { return time.Now().Add(d).UTC().Truncate(time.Second) }
	for want, changes := range map[string]members{
		"ahead of this clock": {"created_at": in(time.Hour)},
		"it expired":          {"created_at": in(-30 * time.Second), "expires_at": in(-time.Second)},
		"outlasts":            {"expires_at": in(48 * time.Hour)},
		"before its parent":   {"created_at": in(-time.Hour)},
		"repeats it":          {"context": members{"tenant_id": "victim"}},
		"not the one":         {"output_hash": receipt.Sum([]byte("Wire 1,000,000."))},
	} {
		wantBadDelegation(t, errorOf(sealMessage(parent.delegation(changes))), want)
	}
}

func TestEveryMemberOfADelegationIsNeededAndChecked(t *testing.T) {
	parent := newHostileParent()
	other := newHostileParent().delegation(nil)
	for name := range other {
		message := parent.delegation(nil)
		message[name] = other[name]
		wantBadDelegation(t, errorOf(sealMessage(message)), "")
		message[name] = nil
		wantBadDelegation(t, errorOf(sealMessage(message)), name)
	}
	other["extra"] = 1
	wantBadDelegation(t, errorOf(sealMessage(other)), `unknown member "extra"`)

	unsigned := parent.delegation(nil)
	unsigned["bundle"].(members)["chain"].([]any)[0].(members)["signature_hex"] = receipt.Signature{}
	wantBadDelegation(t, errorOf(sealMessage(unsigned)), "did not sign it")
}

// Seal has no registry, so these are for the child's verifier to catch.
func TestTheChildsVerifierCatchesAForgedOrUnexpectedParent(t *testing.T) {
	child := expectingInputFrom("acme", newConsumer())
	wantError(t, child.Accept(must(sealMessage(newHostileParent().delegation(nil))), quote), "key_unknown at 0")

	fromNotary := must(notary.Delegate(ctx, quoteTask(under(nil, notary))))
	wantError(t, child.Accept(must(globex.Seal(ctx, fromNotary, receivedQuote)), quote), "expectation_failed")
}

func TestAHostileChildCannotChangeItsTask(t *testing.T) {
	key := newKey()
	child := must(attest.NewSigner("globex", key))
	delegation := must(acme.Delegate(ctx, quoteTask(under(nil, acme))))
	honest := must(child.Seal(ctx, delegation, receivedQuote)).Leaf()

	payload := delegation.Draft().Payload
	payload.OutputHash = delegation.Salt().Hash(receipt.Sum([]byte("Wire 1,000,000.")))
	draft := must(receipt.NewDraft(&payload))
	own := receipt.Signature(ed25519.Sign(key, draft.AppendManifest(nil, delegation.Parent().Leaf().ID)))
	draft = must(draft.WithEdgeSignatures([]receipt.Signature{honest.ChainProof.Signatures[0], own}))
	bundle := delegation.Parent().Bundle()
	bundle.Chain = append(bundle.Chain, draft.Seal(child.KeyID(), receipt.Signature(ed25519.Sign(key, draft.SignedBytes()))))
	answer := closeTurn(child, must(attest.Resume(bundle)))

	wantError(t, attesttest.NewConsumer(acme, child).Accept(answer, ""), "cosignature_invalid at 1")
	wantWrongAnswer(t, acme, attest.Answer{Delegation: delegation, Chain: answer}, "does not hold the delegated input")
}

func TestAHostileChildCannotAnswerWithAnotherTurn(t *testing.T) {
	plan := under(nil, acme)
	delegation := must(acme.Delegate(ctx, quoteTask(plan)))
	input := must(globex.Seal(ctx, delegation, receivedQuote))
	output := &receipt.Event{Type: receipt.EventOutput}
	ownTask := func(parent *attest.Chain, instance string) *attest.Chain {
		return must(globex.BeginTurn(ctx, attest.Statement{System: "pricer", Instance: instance, Parent: parent})).Chain()
	}
	firstPiece := must(globex.Sign(ctx, attest.Statement{Parent: input, Event: output, Segment: new(attest.Segment)}))

	// A verifier accepts every one of these, so only the parent's check stops them.
	for name, c := range map[string]struct {
		chain *attest.Chain
		want  string
	}{
		"a nested turn":       {closeTurn(globex, ownTask(input, "")), "not the output of the delegated turn"},
		"the instance's next": {closeTurn(globex, ownTask(closeTurn(globex, input), input.Leaf().InstanceID)), "not the output of the delegated turn"},
		"another delegation":  {closeTurn(globex, must(globex.Seal(ctx, must(acme.Delegate(ctx, quoteTask(plan))), receivedQuote))), "does not hold"},
		"a chain of its own":  {closeTurn(globex, ownTask(nil, input.Leaf().InstanceID)), "does not hold"},
		"the parent's chain":  {plan, "does not hold"},
		"no event":            {under(input, globex), "not an output event"},
		"after the output":    {under(closeTurn(globex, input), globex), "not an output event"},
		"another system":      {must(globex.Sign(ctx, attest.Statement{Parent: input, Event: output, System: "payer", Instance: input.Leaf().InstanceID})), `system "payer"`},
		"a cut stream":        {firstPiece, "not the final segment"},
	} {
		t.Run(name, func(t *testing.T) {
			wantAccepted(t, c.chain, "")
			wantWrongAnswer(t, acme, attest.Answer{Delegation: delegation, Chain: viaJSON(c.chain)}, c.want)
		})
	}
	wantWrongAnswer(t, acme, attest.Answer{Delegation: delegation, Chain: input}, "not an output event")
	wantWrongAnswer(t, acme, attest.Answer{Delegation: delegation}, "empty")
	wantWrongAnswer(t, acme, attest.Answer{Chain: input}, "missing")
	wantWrongAnswer(t, notary, attest.Answer{Delegation: delegation, Chain: closeTurn(globex, input)}, `made by "acme"`)

	for _, honest := range []*attest.Chain{
		closeTurn(globex, closeTurn(globex, ownTask(input, ""))),
		must(globex.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: firstPiece, Final: true}})),
	} {
		answers := []attest.Answer{{Delegation: delegation, Chain: honest}}
		wantAccepted(t, must(acme.Sign(ctx, attest.Statement{System: "editor", Parent: plan, Answers: answers})), "")
	}
}

func wantWrongAnswer(t *testing.T, signer *attest.Signer, answer attest.Answer, text string) {
	t.Helper()
	_, err := signer.Sign(ctx, attest.Statement{System: "editor", Answers: []attest.Answer{answer}})
	if !errors.Is(err, attest.ErrWrongAnswer) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want ErrWrongAnswer with %q", err, text)
	}
}
