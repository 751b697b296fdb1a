// Package api holds the JSON types of verifierd's HTTP interface, which
// openapi.yaml describes.
package api

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/receipt"
)

// Verdict is the recorded answer to one verification. The zero value rejects.
//
// Its members, and those of the types in it, are in alphabetical order, so
// that it encodes straight to the canonical form that the log commits to.
type Verdict struct {
	Accepted bool `json:"accepted"`
	// Auxiliary is the index of the auxiliary chain that Position refers to, if any.
	Auxiliary *int      `json:"auxiliary,omitzero"`
	Chain     []Link    `json:"chain"`
	Consumer  string    `json:"consumer"`
	DecidedAt time.Time `json:"decided_at"`
	Detail    string    `json:"detail"`
	// FirstVerdictID is, with NonceReplayed, the earlier accept.
	FirstVerdictID uuid.UUID `json:"first_verdict_id,omitzero"`
	ID             uuid.UUID `json:"id"`
	// JoinedDeployers are, sorted, the deployers of the sources outside the main
	// chain. On a rejection they are mere claims.
	JoinedDeployers []string `json:"joined_deployers,omitempty"`
	Position        *int     `json:"position"`
	Reason          Reason   `json:"reason"`
	// Replayed marks a line of a batch that repeats an earlier verdict under its
	// idempotency key. It is never stored.
	Replayed bool     `json:"replayed,omitzero"`
	Segment  *Segment `json:"segment,omitzero"`
}

// Report returns what the verdict has in common with an inspection.
func (v *Verdict) Report() Report {
	return Report{
		Valid: v.Accepted, Reason: v.Reason, Position: v.Position, Auxiliary: v.Auxiliary, Detail: v.Detail,
		Chain: v.Chain, JoinedDeployers: v.JoinedDeployers, OutputChecked: v.outputChecked(),
	}
}

// outputChecked reports whether the checks got as far as the leaf's output,
// which every verification has.
func (v *Verdict) outputChecked() bool {
	switch {
	case v.Accepted:
		return true
	case v.Reason == OutputMismatch:
		return v.Position != nil && *v.Position == len(v.Chain)-1
	case v.Auxiliary != nil: // those chains are checked before the main one, except for replay
		return v.Reason.FromReplayState()
	}
	return v.Reason.Check() > CheckOutput
}

// StoredVerdict is a verdict with the receipts that it was about.
type StoredVerdict struct {
	Verdict
	Receipts        receipt.Chain   `json:"receipts"`
	AuxiliaryChains []receipt.Chain `json:"auxiliary_chains"`
	// ReceiptsSHA256 is set when a rejected bundle was too large to keep.
	// Receipts then holds at most the one that failed.
	ReceiptsSHA256 *receipt.Hash `json:"receipts_sha256,omitzero"`
}

// Report is the answer to an inspection, which records and spends nothing.
type Report struct {
	Valid     bool   `json:"valid"`
	Reason    Reason `json:"reason"`
	Position  *int   `json:"position"`
	Auxiliary *int   `json:"auxiliary,omitzero"`
	Detail    string `json:"detail"`
	Chain     []Link `json:"chain"`
	// JoinedDeployers is as in a Verdict.
	JoinedDeployers []string `json:"joined_deployers,omitempty"`
	// OutputChecked means that an output was compared with the leaf. If it is
	// false, Valid says nothing about any bytes.
	OutputChecked bool `json:"output_checked"`
}

// Link sums up one receipt of the main chain. On a rejection it holds mere
// claims, and lacks what could not be read.
type Link struct {
	Consent    Consent        `json:"consent,omitzero"`
	Deployer   string         `json:"deployer,omitzero"`
	Design     receipt.Design `json:"design,omitzero"`
	InstanceID string         `json:"instance_id,omitzero"`
	KeyID      receipt.KeyID  `json:"key_id,omitzero"`
	ReceiptID  receipt.Hash   `json:"receipt_id,omitzero"`
	SystemID   string         `json:"system_id,omitzero"`
}

// Segment places a verdict's leaf in its stream.
type Segment struct {
	Final     bool   `json:"final"`
	Index     int64  `json:"index"`
	SessionID string `json:"session_id"`
}

// Consent says how a receipt's parent approved it.
type Consent string

// The kinds of consent.
const (
	ConsentRoot      Consent = "root"
	ConsentNotNeeded Consent = "not_needed"
	ConsentCosigned  Consent = "cosigned"
	ConsentWaived    Consent = "waived"
)
