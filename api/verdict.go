// Package api holds the JSON types of verifierd's HTTP interface, which
// openapi.yaml describes.
package api

import (
	"time"

	"github.com/go-json-experiment/json"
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
	Position       *int      `json:"position"`
	Reason         Reason    `json:"reason"`
	Segment        *Segment  `json:"segment,omitzero"`
}

// Report returns what the verdict has in common with an inspection.
func (v *Verdict) Report() Report {
	return Report{Valid: v.Accepted, Reason: v.Reason, Position: v.Position, Auxiliary: v.Auxiliary, Detail: v.Detail, Chain: v.Chain}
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

// Reason names the first check that failed. It is empty, and null in JSON, if none did.
type Reason string

// The reasons, in the order of the checks.
const (
	MalformedReceipt    Reason = "malformed_receipt"
	KeyUnknown          Reason = "key_unknown"
	KeyNotValid         Reason = "key_not_valid"
	KeyOutOfScope       Reason = "key_out_of_scope"
	KeyRevoked          Reason = "key_revoked"
	DeployerSuspended   Reason = "deployer_suspended"
	SignatureInvalid    Reason = "signature_invalid"
	NotYetValid         Reason = "not_yet_valid"
	Expired             Reason = "expired"
	LifetimeExceeded    Reason = "lifetime_exceeded"
	OutputMismatch      Reason = "output_mismatch"
	DepthMismatch       Reason = "depth_mismatch"
	ParentMismatch      Reason = "parent_mismatch"
	CommitmentMismatch  Reason = "commitment_mismatch"
	RootNotAllowed      Reason = "root_not_allowed"
	CosignatureRequired Reason = "cosignature_required"
	CosignatureInvalid  Reason = "cosignature_invalid"
	LifecycleInvalid    Reason = "lifecycle_invalid"
	LineageInvalid      Reason = "lineage_invalid"
	AudienceMismatch    Reason = "audience_mismatch"
	ExpectationFailed   Reason = "expectation_failed"
	NonceDuplicate      Reason = "nonce_duplicate"
	NonceConflict       Reason = "nonce_conflict"
	NonceReplayed       Reason = "nonce_replayed"
	PredatesRestore     Reason = "predates_restore"
	SegmentOutOfOrder   Reason = "segment_out_of_order"
	FanoutExceeded      Reason = "fanout_exceeded"
)

// Reasons lists every reason, in the order of the checks.
func Reasons() []Reason {
	return []Reason{
		MalformedReceipt, KeyUnknown, KeyNotValid, KeyOutOfScope, KeyRevoked, DeployerSuspended, SignatureInvalid,
		NotYetValid, Expired, LifetimeExceeded, OutputMismatch, DepthMismatch, ParentMismatch, CommitmentMismatch,
		RootNotAllowed, CosignatureRequired, CosignatureInvalid, LifecycleInvalid, LineageInvalid, AudienceMismatch,
		ExpectationFailed, NonceDuplicate, NonceConflict, NonceReplayed, PredatesRestore, SegmentOutOfOrder, FanoutExceeded,
	}
}

// MarshalJSON writes the empty reason as null.
func (r Reason) MarshalJSON() ([]byte, error) {
	if r == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(r))
}
