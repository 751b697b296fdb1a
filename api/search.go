package api

import (
	"time"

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
