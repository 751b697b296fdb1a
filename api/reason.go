package api

import "github.com/go-json-experiment/json"

// Reason names the first check that failed. It is empty, and null in JSON, if none did.
type Reason string

// The reasons. Each needs a row in reasonTable.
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
	TermsViolated       Reason = "terms_violated"
	AudienceMismatch    Reason = "audience_mismatch"
	ExpectationFailed   Reason = "expectation_failed"
	PolicyDenied        Reason = "policy_denied"
	NonceDuplicate      Reason = "nonce_duplicate"
	NonceConflict       Reason = "nonce_conflict"
	NonceReplayed       Reason = "nonce_replayed"
	PredatesRestore     Reason = "predates_restore"
	SegmentOutOfOrder   Reason = "segment_out_of_order"
	FanoutExceeded      Reason = "fanout_exceeded"
)

// Check identifies one of the protocol's checks. They run in ascending order. CheckReplay
// is the replay check, and those before it are the stateless checks.
type Check int

// The checks.
const (
	CheckForm Check = iota + 1
	CheckKey
	CheckRevocation
	CheckSignature
	CheckValidity
	CheckOutput
	CheckAncestry
	CheckCoSigners
	CheckLifecycle
	CheckLineage
	CheckExpectation
	CheckNonce
	CheckReplay
)

// reasonTable says which check gives each reason. No logic depends on its order.
var reasonTable = []struct {
	reason Reason
	check  Check
}{
	{MalformedReceipt, CheckForm},
	{KeyUnknown, CheckKey},
	{KeyNotValid, CheckKey},
	{KeyOutOfScope, CheckKey},
	{KeyRevoked, CheckRevocation},
	{DeployerSuspended, CheckRevocation},
	{SignatureInvalid, CheckSignature},
	{NotYetValid, CheckValidity},
	{Expired, CheckValidity},
	{LifetimeExceeded, CheckValidity},
	{OutputMismatch, CheckOutput},
	{DepthMismatch, CheckAncestry},
	{ParentMismatch, CheckAncestry},
	{CommitmentMismatch, CheckAncestry},
	{RootNotAllowed, CheckAncestry},
	{CosignatureRequired, CheckCoSigners},
	{CosignatureInvalid, CheckCoSigners},
	{LifecycleInvalid, CheckLifecycle},
	{LineageInvalid, CheckLineage},
	{TermsViolated, CheckLineage},
	{AudienceMismatch, CheckExpectation},
	{ExpectationFailed, CheckExpectation},
	{PolicyDenied, CheckExpectation},
	{NonceDuplicate, CheckNonce},
	{NonceConflict, CheckReplay},
	{NonceReplayed, CheckReplay},
	{PredatesRestore, CheckReplay},
	{SegmentOutOfOrder, CheckReplay},
	{FanoutExceeded, CheckReplay},
}

// Reasons lists every reason. Use Reason.Check, not this order, to classify one.
func Reasons() []Reason {
	reasons := make([]Reason, len(reasonTable))
	for i, row := range reasonTable {
		reasons[i] = row.reason
	}
	return reasons
}

// Check returns the check that gives this reason, or 0 for an empty or unknown one.
func (r Reason) Check() Check {
	for _, row := range reasonTable {
		if row.reason == r {
			return row.check
		}
	}
	return 0
}

// FromReplayState reports whether the reason comes from the replay check. Such a reason
// depends on earlier verdicts, so it cannot be recomputed from the request alone.
func (r Reason) FromReplayState() bool { return r.Check() == CheckReplay }

// MarshalJSON writes the empty reason as null.
func (r Reason) MarshalJSON() ([]byte, error) {
	if r == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(r))
}
