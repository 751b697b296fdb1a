package api

import (
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/receipt"
)

// A Run says what one side of a comparison was taken to be.
type Run struct {
	// ReceiptID is the receipt at which the trace ends.
	ReceiptID receipt.Hash `json:"receipt_id"`
	// VerdictID is set if the run was named by a verdict's id or a request's id.
	VerdictID uuid.UUID `json:"verdict_id,omitzero"`
	// Reason is set if that verdict is a rejection. The trace's steps are then only claims.
	Reason Reason `json:"reason,omitzero"`
	// OlderVerdicts means that the request has other verdicts too. The newest was taken.
	OlderVerdicts bool `json:"older_verdicts,omitzero"`
}

// An ArgumentDifference shows where one argument of two tool calls differs. A side is nil if its
// call has no such argument.
type ArgumentDifference struct {
	Name  string   `json:"name"`
	Left  *Excerpt `json:"left"`
	Right *Excerpt `json:"right"`
}

// An Excerpt is the part of a value's canonical JSON that differs from another's, with the text
// around it. An ellipsis stands for what is left out.
type Excerpt struct {
	Before    string `json:"before"`
	Differing string `json:"differing"`
	After     string `json:"after"`
}
