package api

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/receipt"
)

// Format is how a search is exported.
type Format string

// The formats.
const (
	FormatCSV    Format = "csv"
	FormatNDJSON Format = "ndjson"
)

// Deposit is evidence that was handed in without being consumed.
type Deposit struct {
	ID          uuid.UUID `json:"id"`
	Depositor   string    `json:"depositor"`
	DepositedAt time.Time `json:"deposited_at"`
	// ReceiptIDs are those of the main chain, in order.
	ReceiptIDs []receipt.Hash `json:"receipt_ids"`
}

// Impact sums up what was accepted on one key's word. Its lists are sorted.
type Impact struct {
	AcceptedVerdicts int64    `json:"accepted_verdicts"`
	Consumers        []string `json:"consumers"`
	// DownstreamDeployers are the others whose receipts the key witnessed, or
	// descend from or depend on one that it signed or witnessed.
	DownstreamDeployers []string `json:"downstream_deployers"`
	// FirstAt and LastAt are nil if nothing was accepted.
	FirstAt *time.Time `json:"first_at"`
	LastAt  *time.Time `json:"last_at"`
}
