package api

import (
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// Limits on reading about a receipt.
const (
	// DefaultHistoryDepth and MaxHistoryDepth bound the items of a history.
	DefaultHistoryDepth = 100
	MaxHistoryDepth     = receipt.MaxReceipts
	// MaxReplayBytes bounds the content of a replay's steps.
	MaxReplayBytes = 32 << 20
)

// StoredReceipt is a receipt from an accepted chain or a deposit.
type StoredReceipt struct {
	ReceiptID receipt.Hash     `json:"receipt_id"`
	Receipt   *receipt.Receipt `json:"receipt"`
	// ParentReceiptID is nil at a root. It is a claim, which History checks.
	ParentReceiptID *receipt.Hash `json:"parent_receipt_id"`
	FirstSeenAt     time.Time     `json:"first_seen_at"`
}

// History is a receipt and its ancestors, checked again as they were read.
type History struct {
	// Items run from the receipt up to its root.
	Items []HistoryItem `json:"items"`
	// Depth counts the items that were found.
	Depth int `json:"depth"`
	// Complete means that the root was reached; if not, Note says why.
	Complete bool `json:"complete"`
	// Valid means that it is complete, and that every item holds.
	Valid bool    `json:"valid"`
	Note  *string `json:"note"`
	// AuxiliaryChains are the stored branches that the items may rest on.
	AuxiliaryChains []receipt.Chain `json:"auxiliary_chains,omitzero"`
}

// Bundle returns the receipts that were found, root first.
func (h *History) Bundle() *receipt.Bundle {
	bundle := &receipt.Bundle{AuxiliaryChains: h.AuxiliaryChains}
	for i := len(h.Items) - 1; i >= 0; i-- {
		if r := h.Items[i].Receipt; r != nil {
			bundle.Chain = append(bundle.Chain, r)
		}
	}
	return bundle
}

// HistoryItem is one receipt of a history. One that was not found has only its id.
type HistoryItem struct {
	ReceiptID   receipt.Hash     `json:"receipt_id"`
	Found       bool             `json:"found"`
	Receipt     *receipt.Receipt `json:"receipt"`
	FirstSeenAt *time.Time       `json:"first_seen_at"`
	// Reason is that of the first check that it fails now.
	Reason Reason `json:"reason"`
	Detail string `json:"detail,omitzero"`
	// Intact means that it would hold had no key been revoked and no deployer suspended.
	Intact bool `json:"intact"`
}

// Replay is a receipt's retained content, and what led to it.
type Replay struct {
	ReceiptID receipt.Hash `json:"receipt_id"`
	Output    []byte       `json:"output_base64"`
	// Steps are its ancestors, root first.
	Steps []ReplayStep `json:"steps"`
	// Valid is that of the receipt's history.
	Valid bool `json:"valid"`
}

// ReplayStep is one ancestor in a replay.
type ReplayStep struct {
	ReceiptID receipt.Hash   `json:"receipt_id"`
	Deployer  string         `json:"deployer"`
	SystemID  string         `json:"system_id"`
	Event     *receipt.Event `json:"event"`
	// Output is nil unless it was retained and this caller may see it.
	Output *[]byte `json:"output_base64,omitzero"`
	// Omitted marks content that would have passed MaxReplayBytes. Replay that step to get it.
	Omitted bool `json:"omitted,omitzero"`
}

// Comparison sets two traces side by side.
type Comparison struct {
	// Steps are those that differ, in order.
	Steps []StepDifference `json:"steps"`
	// Same counts the steps that do not.
	Same int `json:"same"`
	// Valid means that both histories are.
	Valid bool `json:"valid"`
}

// StepDifference pairs two steps. A side is nil if its trace has no such step.
type StepDifference struct {
	Left    *TraceStep `json:"left"`
	Right   *TraceStep `json:"right"`
	Differs []Aspect   `json:"differs"`
}

// TraceStep is one event of a trace.
type TraceStep struct {
	Index      int            `json:"index"`
	ReceiptID  receipt.Hash   `json:"receipt_id"`
	OutputHash receipt.Hash   `json:"output_hash"`
	Event      *receipt.Event `json:"event"`
	// Tool names the tool of a call, or of the call that a result answers.
	Tool string `json:"tool,omitzero"`
}

// Aspect names one way in which two steps differ.
type Aspect string

// The aspects.
const (
	// AspectStep means that only one trace has the step.
	AspectStep      Aspect = "step"
	AspectTool      Aspect = "tool"
	AspectVersion   Aspect = "version"
	AspectArguments Aspect = "arguments"
	// AspectHashedArguments means that only hashes differ, as salted ones do even for equal arguments.
	AspectHashedArguments Aspect = "hashed_arguments"
	AspectPolicy          Aspect = "policy"
	AspectResult          Aspect = "result"
	AspectInput           Aspect = "input"
	AspectOutput          Aspect = "output"
	AspectReferences      Aspect = "references"
)
