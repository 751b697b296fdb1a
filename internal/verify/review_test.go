package verify_test

import (
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
)

// A review finds a fault exactly when the predicate does, and has the predicate's among its findings.
func TestReviewAgreesWithJudge(t *testing.T) {
	verifier, w := &verify.Verifier{Limits: verify.DefaultLimits}, newWorld(7)
	strict := w.Registry()
	w.waive("acme", "bolt", "core")
	for _, registry := range []verify.Registry{strict, w.Registry(), verify.Facts{}.Registry()} {
		for seed := range uint64(30) {
			trial := newTrial(w, Designs[seed%3], seed)
			chains := [][]*Receipt{trial.chain, stolenChildKey(trial).Chain()}
			for _, attack := range attacks[1:] { // an orphan is a stretch that a review allows
				chains = append(chains, attack.make(trial))
			}
			for _, chain := range chains {
				request := parse(RequestFor(chain...), verify.Inspect)
				result, findings := verifier.Judge(request, registry), verifier.Review(request.Bundle, registry, request.Now)
				holds := !slices.ContainsFunc(findings, func(f verify.Finding) bool { return f.Reason != "" || !f.Intact || !f.Linked })
				if found := findings[result.Position]; holds != result.Valid || found.Reason != result.Reason || found.Intact != result.Valid {
					t.Fatalf("seed %d: judged %+v, but reviewed %+v", seed, result, findings)
				}
			}
		}
	}
}

func TestReviewDoesNotCallAForgeryIntact(t *testing.T) {
	w := newWorld(7)
	root := w.root()
	request := parse(RequestFor(root, w.under(root), w.under(root)), verify.Inspect)
	request.Bundle.Chain[1].Signature[0] ^= 1
	facts := verify.FactsFor(request, w.Registry())
	for _, key := range facts.Keys {
		key.Status = api.StatusRevoked
	}
	for position, finding := range (&verify.Verifier{Limits: verify.DefaultLimits}).Review(request.Bundle, facts.Registry(), request.Now) {
		if finding.Reason != api.KeyRevoked || finding.Intact != (position == 0) {
			t.Errorf("at %d: %+v", position, finding)
		}
	}
}
