package search

import (
	"slices"

	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// A derived is a document that was made again from its row in the ledger.
type derived struct {
	queued
	// partial means that the row lacks some of what the original document was made from. A very
	// large rejection keeps one receipt, and a deposit does not record which key a third party
	// co-signed with.
	partial bool
}

// derive returns the document of a stored verdict or deposit, or nil if the row is forged or damaged.
func derive(entry *ledger.Entry) *derived {
	var document Document
	var partial bool
	switch v := entry.Verdict; {
	case entry.Deposit != nil && len(entry.Deposit.Chain) > 0:
		document = OfDeposit(entry.ID, entry.Owner, entry.Deposit, new(verify.Result))
		partial = mayHaveThirdParties(entry.Deposit)
	case v == nil:
		return nil
	default:
		result := &verify.Result{Valid: v.Accepted, Reason: v.Reason, ThirdPartyKeys: v.Inputs.ThirdPartyKeys, PolicyFailures: v.PolicyFailures}
		if v.Accepted {
			document = OfVerdict(entry.ID, entry.Owner, &v.Bundle, result)
		} else {
			document = ofRejection(entry.ID, entry.Owner, &v.Bundle, result, v.FailedReceipt(), v.DeployerAtFailure())
		}
		partial = v.Inputs.RemnantSHA256 != nil
	}
	return &derived{(&decoder{rest: document}).document(), partial}
}

func mayHaveThirdParties(bundle *receipt.Bundle) bool {
	for _, chain := range bundle.Chains() {
		for position, r := range chain {
			parent := chain[max(position-1, 0)]
			if slices.ContainsFunc(r.ChainProof.CoSigners, func(name string) bool { return name != r.Deployer && name != parent.Deployer }) {
				return true
			}
		}
	}
	return false
}
