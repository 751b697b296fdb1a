package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Result is what the predicate found. The zero value rejects.
type Result struct {
	Valid bool

	// Reason, Position and Detail describe the first failure. Auxiliary is the
	// index of its chain, or nil for the main one.
	Reason    api.Reason
	Position  int
	Auxiliary *int
	Detail    string

	// OutputChecked means that an output was compared with the leaf.
	OutputChecked bool
	// Consents has one entry for each receipt of a valid main chain.
	Consents []api.Consent
	// Witnesses are the witness signatures that were found to hold.
	Witnesses []Witness
}

// Witness says which key a witness approved a receipt with. Receipts name only its deployer.
type Witness struct {
	KeyID     receipt.KeyID `json:"key_id"`
	ReceiptID receipt.Hash  `json:"receipt_id"`
}

func (f *fault) at(index, position int) Result {
	result := Result{Reason: f.reason, Position: position, Detail: f.detail}
	if index != receipt.MainChain {
		result.Auxiliary = &index
	}
	return result
}

// Report puts the result as the API gives it.
func (r *Result) Report(bundle *receipt.Bundle) api.Report {
	report := api.Report{
		Valid: r.Valid, Reason: r.Reason, Auxiliary: r.Auxiliary, Detail: r.Detail,
		JoinedDeployers: JoinedDeployers(bundle), OutputChecked: r.OutputChecked,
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

// Failed returns the receipt at which a rejection occurred.
func (r *Result) Failed(bundle *receipt.Bundle) *receipt.Receipt {
	if r.Auxiliary != nil {
		return bundle.AuxiliaryChains[*r.Auxiliary][r.Position]
	}
	return bundle.Chain[r.Position]
}
