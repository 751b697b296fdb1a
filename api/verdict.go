// Package api defines the JSON types of verifierd's HTTP interface, which openapi.yaml
// describes. A consumer sends a [Request] and receives a [Verdict]. An error response is a
// [Problem]. To call the service from Go, use the client package.
package api

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/receipt"
)

// Verdict is the recorded result of one verification. Act on an output only if Accepted is
// true. The zero value is a rejection.
//
// Keep its members, and those of the types in it, in alphabetical order. It then encodes
// directly to the canonical form that the log commits to.
type Verdict struct {
	Accepted bool `json:"accepted"`
	// Auxiliary is the index of the auxiliary chain that Position refers to, if any.
	Auxiliary *int      `json:"auxiliary,omitzero"`
	Chain     []Link    `json:"chain"`
	Consumer  string    `json:"consumer"`
	DecidedAt time.Time `json:"decided_at"`
	Detail    string    `json:"detail"`
	// FailedDeployer is the deployer that is named by the receipt at which a rejection failed.
	// FailedDeployerClaimed means that no signature of that receipt was verified, so anybody could
	// have written the name. They are set only in a page of search results, and are never stored.
	FailedDeployer        string `json:"failed_deployer,omitzero"`
	FailedDeployerClaimed bool   `json:"failed_deployer_claimed,omitzero"`
	// FirstVerdictID identifies the earlier accept when Reason is NonceReplayed.
	FirstVerdictID uuid.UUID `json:"first_verdict_id,omitzero"`
	ID             uuid.UUID `json:"id"`
	// JoinedDeployers lists, in sorted order, the deployers of the sources outside the main
	// chain. On a rejection they are unverified claims.
	JoinedDeployers []string `json:"joined_deployers,omitempty"`
	// OmittedLinks is how many links are missing from the start of Chain. It is set only in the
	// answer to a request with Ancestors, whose earlier verdict has the same links. It is never
	// stored.
	OmittedLinks int `json:"omitted_links,omitzero"`
	// PolicyFailures lists what the chain failed in the consumer's policies. In an accept, all of
	// them are in monitor mode. It is empty if an earlier check rejected the chain.
	PolicyFailures []PolicyFailure `json:"policy_failures,omitempty"`
	Position       *int            `json:"position"`
	Reason         Reason          `json:"reason"`
	// Replayed marks a line of a batch that repeats an earlier verdict under its
	// idempotency key. It is never stored.
	Replayed bool     `json:"replayed,omitzero"`
	Segment  *Segment `json:"segment,omitzero"`
}

// Report returns the members that a verdict shares with the result of an inspection.
func (v *Verdict) Report() Report {
	return Report{
		Valid: v.Accepted, Reason: v.Reason, Position: v.Position, Auxiliary: v.Auxiliary, Detail: v.Detail,
		Chain: v.Chain, JoinedDeployers: v.JoinedDeployers, PolicyFailures: v.PolicyFailures, OutputChecked: v.outputChecked(),
	}
}

// outputChecked reports whether the checks reached the leaf's output. Every verification
// supplies an output, so only an earlier failure can prevent that.
func (v *Verdict) outputChecked() bool {
	switch {
	case v.Accepted:
		return true
	case v.Reason == OutputMismatch:
		return v.Position != nil && *v.Position == len(v.Chain)-1
	case v.Auxiliary != nil: // Auxiliary chains are checked before the main chain, except in the replay check.
		return v.Reason.FromReplayState()
	}
	return v.Reason.Check() > CheckOutput
}

// StoredVerdict is a recorded verdict together with the receipts that were judged.
type StoredVerdict struct {
	Verdict
	Receipts        receipt.Chain   `json:"receipts"`
	AuxiliaryChains []receipt.Chain `json:"auxiliary_chains"`
	// ReceiptsSHA256 is set when a rejected bundle was too large to keep.
	// Receipts then holds at most the one that failed.
	ReceiptsSHA256 *receipt.Hash `json:"receipts_sha256,omitzero"`
	// Recalled lists the revocations that have recalled this accept. It reflects the registry
	// as it is now, and is not part of what the log commits to.
	Recalled []Revocation `json:"recalled,omitempty"`
}

// Report is the result of an inspection. An inspection records nothing and skips the
// replay check, so a valid report is not permission to act.
type Report struct {
	Valid     bool   `json:"valid"`
	Reason    Reason `json:"reason"`
	Position  *int   `json:"position"`
	Auxiliary *int   `json:"auxiliary,omitzero"`
	Detail    string `json:"detail"`
	Chain     []Link `json:"chain"`
	// JoinedDeployers and PolicyFailures have the same meaning as in a Verdict.
	JoinedDeployers []string        `json:"joined_deployers,omitempty"`
	PolicyFailures  []PolicyFailure `json:"policy_failures,omitempty"`
	// OutputChecked means that an output was compared with the leaf. If it is
	// false, Valid says nothing about any bytes.
	OutputChecked bool `json:"output_checked"`
}

// Link summarises one receipt of the main chain. On a rejection its members are unverified
// claims, and those that could not be read are left out.
type Link struct {
	Consent    Consent        `json:"consent,omitzero"`
	Deployer   string         `json:"deployer,omitzero"`
	Design     receipt.Design `json:"design,omitzero"`
	InstanceID string         `json:"instance_id,omitzero"`
	KeyID      receipt.KeyID  `json:"key_id,omitzero"`
	ReceiptID  receipt.Hash   `json:"receipt_id,omitzero"`
	SystemID   string         `json:"system_id,omitzero"`
}

// Segment gives the position of a verdict's leaf in its stream.
type Segment struct {
	Final     bool   `json:"final"`
	Index     int64  `json:"index"`
	SessionID string `json:"session_id"`
}

// Consent says how a receipt's parent approved it.
type Consent string

// The kinds of consent.
const (
	// ConsentRoot means that the receipt has no parent.
	ConsentRoot Consent = "root"
	// ConsentNotNeeded means that the parent belongs to the same deployer, and is within the
	// scope of the child's key.
	ConsentNotNeeded Consent = "not_needed"
	// ConsentCosigned means that the parent's deployer co-signed the link.
	ConsentCosigned Consent = "cosigned"
	// ConsentWaived means that the parent's deployer did not co-sign, and its settings do not
	// require that.
	ConsentWaived Consent = "waived"
)
