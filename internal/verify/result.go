package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Result is the outcome of the stateless checks. The zero value is a rejection.
type Result struct {
	Valid bool
	// Refusal is set if the checks were abandoned because they cost too much. The request is
	// then neither valid nor rejected: answer with this error, and record no verdict.
	Refusal error

	// Reason, Position and Detail describe the first failure. Auxiliary is the index of
	// the auxiliary chain in which it occurred, or nil for the main chain.
	Reason    api.Reason
	Position  int
	Auxiliary *int
	Detail    string

	// OutputChecked means that an output was compared with the leaf.
	OutputChecked bool
	// Consents has one entry for each receipt of a valid main chain.
	Consents []api.Consent
	// ThirdPartyKeys has an entry for each third-party co-signature that was found to be valid.
	ThirdPartyKeys []ThirdPartyKey
	// PolicyFailures is empty unless the request passed every check before the policies.
	PolicyFailures []api.PolicyFailure
}

// ThirdPartyKey records the key with which a third-party co-signer approved a receipt.
// The receipt itself names only that co-signer's deployer.
type ThirdPartyKey struct {
	KeyID     receipt.KeyID `json:"key_id"`
	ReceiptID receipt.Hash  `json:"receipt_id"`
}

// at returns the rejection for a fault at a position of the chain with this index.
func (f *fault) at(index, position int) Result {
	result := Result{Reason: f.reason, Position: position, Detail: f.detail}
	if index != receipt.MainChain {
		result.Auxiliary = &index
	}
	return result
}

// Report returns the result in the API's form. Pass the bundle that was judged.
func (r *Result) Report(bundle *receipt.Bundle) api.Report {
	report := api.Report{
		Valid: r.Valid, Reason: r.Reason, Auxiliary: r.Auxiliary, Detail: r.Detail,
		JoinedDeployers: JoinedDeployers(bundle), PolicyFailures: r.PolicyFailures, OutputChecked: r.OutputChecked,
	}
	if !r.Valid {
		report.Position = new(r.Position)
	}
	report.Chain = make([]api.Link, len(bundle.Chain))
	for i, link := range bundle.Chain {
		report.Chain[i] = api.Link{
			ReceiptID: link.ID, Deployer: link.Deployer, SystemID: link.SystemID, InstanceID: link.InstanceID,
			KeyID: link.KeyID, Design: link.ChainProof.Design,
		}
		if r.Valid {
			report.Chain[i].Consent = r.Consents[i]
		}
	}
	return report
}

// Failed returns the receipt that was rejected. Call it only on a rejection, with
// the bundle that was judged.
func (r *Result) Failed(bundle *receipt.Bundle) *receipt.Receipt {
	if r.Auxiliary != nil {
		return bundle.AuxiliaryChains[*r.Auxiliary][r.Position]
	}
	return bundle.Chain[r.Position]
}
