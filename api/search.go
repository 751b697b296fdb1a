package api

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/receipt"
)

// Format is the file format in which search results are exported.
type Format string

// The formats.
const (
	FormatCSV    Format = "csv"
	FormatNDJSON Format = "ndjson"
)

// Deposit records a bundle that was stored as evidence without being spent.
type Deposit struct {
	ID          uuid.UUID `json:"id"`
	Depositor   string    `json:"depositor"`
	DepositedAt time.Time `json:"deposited_at"`
	// ReceiptIDs lists the receipts of the main chain, root first.
	ReceiptIDs []receipt.Hash `json:"receipt_ids"`
}

// Impact summarises the accepts that relied on one key. Its lists are sorted.
type Impact struct {
	AcceptedVerdicts int64    `json:"accepted_verdicts"`
	Consumers        []string `json:"consumers"`
	// DownstreamDeployers lists the other deployers that the key affected. Either the key
	// co-signed one of their receipts, or one of their receipts descends from or depends on a
	// receipt that the key signed or co-signed.
	DownstreamDeployers []string `json:"downstream_deployers"`
	// FirstAt and LastAt are nil if nothing was accepted.
	FirstAt *time.Time `json:"first_at"`
	LastAt  *time.Time `json:"last_at"`
}

// Breakdown says who got the verdicts that match a search, and where the rejections failed. Its
// lists have the largest counts first.
type Breakdown struct {
	Accepted int64 `json:"accepted"`
	Rejected int64 `json:"rejected"`
	// Partial means that only the newest matches were counted.
	Partial         bool              `json:"partial"`
	Consumers       []ConsumerCount   `json:"consumers"`
	FailedDeployers []DeployerFailure `json:"failed_deployers"`
}

// ConsumerCount counts one consumer's verdicts.
type ConsumerCount struct {
	Consumer string `json:"consumer"`
	Accepted int64  `json:"accepted"`
	Rejected int64  `json:"rejected"`
}

// DeployerFailure counts the rejections that failed at a receipt which names one deployer.
type DeployerFailure struct {
	Deployer string `json:"deployer"`
	Rejected int64  `json:"rejected"`
	// Claimed is how many of those failed before the receipt's signature was verified, so that
	// anybody could have written the name.
	Claimed int64 `json:"claimed"`
}

// Matches holds the first few things of each kind that match a text, each with their total. A kind
// that the caller may not see is nil.
type Matches struct {
	Keys      *Page[Key]      `json:"keys,omitzero"`
	Deployers *Page[Deployer] `json:"deployers,omitzero"`
	Policies  *Page[Policy]   `json:"policies,omitzero"`
	Tokens    *Page[Token]    `json:"tokens,omitzero"`
	// Receipt is set if the text is the id of a receipt that was accepted or deposited.
	Receipt  *StoredReceipt `json:"receipt,omitzero"`
	Verdicts Page[Verdict]  `json:"verdicts"`
	Deposits Page[Deposit]  `json:"deposits"`
}

// FailedLink returns the link at which a rejection failed. It is zero for an accept, and for a
// failure in an auxiliary chain.
func (v *Verdict) FailedLink() Link {
	if v.Position == nil || v.Auxiliary != nil || *v.Position < 0 || *v.Position >= len(v.Chain) {
		return Link{}
	}
	return v.Chain[*v.Position]
}

// PrecedesSignature reports whether a receipt that fails for this reason has had no signature
// verified. The names in it are then only claims.
func (r Reason) PrecedesSignature() bool { return r != "" && r.Check() <= CheckSignature }

// A FieldChange is one member that an event changed. Before or After is nil if it was unset.
type FieldChange struct {
	Field  string         `json:"field"`
	Before jsontext.Value `json:"before,omitzero"`
	After  jsontext.Value `json:"after,omitzero"`
}
