package console

import (
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate/recall"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/receipt"
)

type verdictPage struct {
	Verdict *ledger.Decoded
	Finding *finding
	Expect  string
	// Replayed means that the verdict names an earlier accept.
	Replayed bool
	// Revoked are the keys of an accepted chain that have been revoked since.
	Revoked []receipt.KeyID
	// Recalled leaves out those of them that leaked only after the verdict.
	Recalled []api.Revocation
}

func showVerdict(v *visit) error {
	var id uuid.UUID
	if err := v.pathID(&id); err != nil {
		return err
	}
	stored, err := v.api.Investigator.Verdict(v.r.Context(), v.Caller, id)
	if err != nil {
		return err
	}
	verdict, err := stored.Decode()
	if err != nil {
		return err
	}
	report := verdict.Report()
	failedAt := failedLocation(&report)
	first := 0
	if verdict.Inputs.RemnantSHA256 != nil { // The bundle was too large, so only the failing receipt was kept.
		first = failedAt.position
		failedAt = location{receipt.MainChain, 0}
	}
	policies := v.admitted.Snapshot.At(verdict.Inputs.RegistryVersion).PoliciesFor(verdict.Consumer)
	page := verdictPage{
		Verdict: verdict, Finding: v.finding(report, &verdict.Bundle, failedAt, first, map[api.Check]bool{checkPolicies: len(policies) == 0}),
		Replayed: verdict.FirstVerdictID != uuid.Nil,
	}
	if verdict.Inputs.Expect != nil {
		expect, err := json.Marshal(verdict.Inputs.Expect)
		if err != nil {
			return err
		}
		page.Expect = string(expect)
	}
	if !verdict.Accepted {
		return v.render("verdict", "Rejected: "+page.Finding.Why.Headline, page)
	}
	page.Revoked = v.revokedKeys(verdict)
	page.Recalled = recall.Of(verdict, v.admitted.Snapshot)
	return v.render("verdict", "Accepted", page)
}

func (v *visit) revokedKeys(verdict *ledger.Decoded) (revoked []receipt.KeyID) {
	seen := map[receipt.KeyID]bool{}
	for id := range recall.KeysOf(verdict) {
		if key := v.admitted.Snapshot.Key(id); !seen[id] && key != nil && key.RevokedAt != nil {
			revoked = append(revoked, id)
		}
		seen[id] = true
	}
	return revoked
}

func downloadEvidence(v *visit) error {
	var id uuid.UUID
	if err := v.pathID(&id); err != nil {
		return err
	}
	v.w.Header().Set("Content-Disposition", "attachment; filename=evidence-"+id.String()+".json")
	return v.api.SendEvidence(v.w, v.admitted, id)
}
