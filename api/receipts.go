package api

import (
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// Limits on histories, replays and comparisons.
const (
	// DefaultHistoryDepth and MaxHistoryDepth bound the items of a history.
	DefaultHistoryDepth = 100
	MaxHistoryDepth     = receipt.MaxReceipts
	// MaxReplayBytes bounds the content of a replay's steps.
	MaxReplayBytes = 32 << 20
	// MaxTraceSteps bounds each side of a comparison.
	MaxTraceSteps = receipt.MaxReceipts
)

// StoredReceipt is a receipt from an accepted chain or a deposit.
type StoredReceipt struct {
	ReceiptID receipt.Hash     `json:"receipt_id"`
	Receipt   *receipt.Receipt `json:"receipt"`
	// ParentReceiptID is nil for a root. It is an unverified claim; a [History] checks it.
	ParentReceiptID *receipt.Hash `json:"parent_receipt_id"`
	FirstSeenAt     time.Time     `json:"first_seen_at"`
}

// History is a receipt and its ancestors, checked against the keys as they are now.
type History struct {
	// Items run from the receipt up to its root.
	Items []HistoryItem `json:"items"`
	// Depth counts the items that were found.
	Depth int `json:"depth"`
	// Complete means that the root was reached; if not, Note says why.
	Complete bool `json:"complete"`
	// Valid means that the history is complete and that every item passes its checks.
	Valid bool    `json:"valid"`
	Note  *string `json:"note"`
	// AuxiliaryChains are the stored branches that the items may depend on.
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

// HistoryItem is one receipt of a history. If the receipt was not found, only ReceiptID is
// set.
type HistoryItem struct {
	ReceiptID   receipt.Hash     `json:"receipt_id"`
	Found       bool             `json:"found"`
	Receipt     *receipt.Receipt `json:"receipt"`
	FirstSeenAt *time.Time       `json:"first_seen_at"`
	// Reason names the first check that the receipt now fails. It is empty if all pass.
	Reason Reason `json:"reason"`
	Detail string `json:"detail,omitzero"`
	// Intact means that the receipt would pass if no key had been revoked and no deployer
	// suspended.
	Intact bool `json:"intact"`
}

// Replay is a receipt's retained content and the steps that led to it, as an investigator
// reads them. It is unrelated to the replay check.
type Replay struct {
	ReceiptID receipt.Hash `json:"receipt_id"`
	Output    []byte       `json:"output_base64"`
	// OutputSalt is set if the receipt's output_hash is salted.
	OutputSalt *receipt.Salt `json:"output_salt,omitzero"`
	// Steps are its ancestors, root first.
	Steps []ReplayStep `json:"steps"`
	// Valid reports whether the receipt's history is valid.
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
	// OutputSalt comes with Output if the step's output_hash is salted.
	OutputSalt *receipt.Salt `json:"output_salt,omitzero"`
	// Omitted means that the content was left out to stay within MaxReplayBytes. Request a
	// replay of this step's receipt to get it.
	Omitted bool `json:"omitted,omitzero"`
}

// Compare is the optional body of a comparison.
type Compare struct {
	// SaltedOutputs may be in any order. Each must match a salted step in one of the traces.
	SaltedOutputs []SaltedOutput `json:"salted_outputs"`
}

// SaltedOutput reveals what a salted output_hash stands for, so that it can be compared.
type SaltedOutput struct {
	// OutputSHA256 is the plain SHA-256 of the step's bytes.
	OutputSHA256 receipt.Hash `json:"output_sha256"`
	OutputSalt   receipt.Salt `json:"output_salt"`
}

// Comparison lists the differences between two traces. A trace is a receipt and every
// receipt that it derives from, whichever agent signed it.
type Comparison struct {
	Left  Run `json:"left"`
	Right Run `json:"right"`
	// Steps are those that differ or may differ, in order.
	Steps []StepDifference `json:"steps"`
	// Same counts the steps that are known to be the same.
	Same int `json:"same"`
	// Complete means that every receipt of both traces is stored. Missing receipts may differ.
	Complete bool `json:"complete"`
	// Valid means that both histories are valid.
	Valid bool `json:"valid"`
}

// Identical reports whether the traces are known not to differ.
func (c *Comparison) Identical() bool { return c.Complete && len(c.Steps) == 0 }

// Counts returns how many steps are known to differ, and how many others may.
func (c *Comparison) Counts() (differing, unknown int) {
	for _, step := range c.Steps {
		if len(step.Differs) > 0 {
			differing++
		}
	}
	return differing, len(c.Steps) - differing
}

// StepDifference pairs two steps. A side is nil if its trace has no such step.
type StepDifference struct {
	Left  *TraceStep `json:"left"`
	Right *TraceStep `json:"right"`
	// Differs lists the aspects that are known to differ. It is empty only if CannotTell is not.
	Differs []Aspect `json:"differs"`
	// CannotTell lists the aspects that salted hashes hide.
	CannotTell []Aspect `json:"cannot_tell"`
	// Arguments shows where the arguments differ, if that is one of the aspects.
	Arguments []ArgumentDifference `json:"arguments,omitempty"`
}

// TraceStep is one receipt of a trace.
type TraceStep struct {
	Index      int          `json:"index"`
	ReceiptID  receipt.Hash `json:"receipt_id"`
	Deployer   string       `json:"deployer"`
	SystemID   string       `json:"system_id"`
	InstanceID string       `json:"instance_id"`
	OutputHash receipt.Hash `json:"output_hash"`
	// OutputSalted means that OutputHash differs between runs even if the bytes do not.
	OutputSalted bool `json:"output_salted,omitzero"`
	// Event is nil for a plain receipt.
	Event *receipt.Event `json:"event"`
	// Tool names the tool of a call, or of the call that a result answers.
	Tool string `json:"tool,omitzero"`
}

// Aspect names one way in which two steps differ.
type Aspect string

// The aspects.
const (
	// AspectStep means that only one trace has the step.
	AspectStep Aspect = "step"
	// AspectAgent means that the deployer or the system id differs.
	AspectAgent     Aspect = "agent"
	AspectTool      Aspect = "tool"
	AspectVersion   Aspect = "version"
	AspectArguments Aspect = "arguments"
	// AspectHashedArguments appears only in CannotTell: salted hashes differ even for equal arguments.
	AspectHashedArguments Aspect = "hashed_arguments"
	AspectPolicy          Aspect = "policy"
	AspectResult          Aspect = "result"
	AspectInput           Aspect = "input"
	AspectOutput          Aspect = "output"
	AspectReferences      Aspect = "references"
)
