package api

import (
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// The actions about keys that another key endorsed. Their subject is the key's id.
const (
	// KeySuspendedAction records that the key's endorser had leaked before the key was pinned.
	KeySuspendedAction Action = "key_suspended"
	// KeyMarkedAction marks the key for review, because its endorser was revoked.
	KeyMarkedAction Action = "key_marked_for_review"
	// KeyApprovedAction lifts the key's suspension and its mark.
	KeyApprovedAction Action = "key_approved"
)

// An Endorsement is a statement by two keys that the new one belongs to the same deployer as the
// old one. docs/partner-keys.md specifies the bytes that they sign.
type Endorsement struct {
	Deployer string    `json:"deployer"`
	Key      PublicKey `json:"key"`
	Endorser PublicKey `json:"endorser"`
	// ExpiresAt is the time from which no verifier acts on the endorsement. It does not end the key.
	ExpiresAt time.Time `json:"expires_at"`
	// OverlapSeconds, if set, retires the endorser this long after a verifier acts on the endorsement.
	OverlapSeconds    *uint32           `json:"overlap_seconds,omitzero"`
	KeySignature      receipt.Signature `json:"key_signature"`
	EndorserSignature receipt.Signature `json:"endorser_signature"`
}

// A RevocationStatement is a key's own request to be revoked, and the body of POST /revocations.
// It names no verifier and never expires, so whoever holds it can revoke the key anywhere.
type RevocationStatement struct {
	Key       PublicKey         `json:"key"`
	Reason    string            `json:"reason"`
	Signature receipt.Signature `json:"signature"`
}

// ApproveKey is the body of POST /admin/keys/{key_id}/approve. The limits are as in [PinKey], and
// can be given only for a key that is not pinned yet.
type ApproveKey struct {
	// Deployer is the one that the key must belong to.
	Deployer  string     `json:"deployer"`
	NotBefore *time.Time `json:"not_before,omitzero"`
	NotAfter  *time.Time `json:"not_after,omitzero"`
	SystemID  *string    `json:"system_id,omitzero"`
	TenantID  *string    `json:"tenant_id,omitzero"`
}

// KeySetStatus is the outcome of the latest fetch of a deployer's key set.
type KeySetStatus struct {
	Deployer string `json:"deployer"`
	URL      string `json:"url"`
	// CheckedAt is nil until the first attempt has ended.
	CheckedAt *time.Time `json:"checked_at"`
	// Error says why the fetch failed, or which of the set's entries were ignored.
	Error string `json:"error,omitzero"`
	// Awaiting lists the published keys that only an admin can pin.
	Awaiting []AwaitingKey `json:"awaiting"`
	// Missing lists the deployer's keys that are in use, and that the set lacks.
	Missing []receipt.KeyID `json:"missing"`
}

// An AwaitingKey is a published key that awaits an admin's approval.
type AwaitingKey struct {
	KeyID     receipt.KeyID `json:"key_id"`
	PublicKey PublicKey     `json:"public_key"`
	// Detail says why the key was not pinned without an admin.
	Detail string `json:"detail"`
}

// KeyAlert is the data of the webhook events about partners' keys.
type KeyAlert struct {
	Deployer string `json:"deployer"`
	// KeyIDs is empty if the alert is about a failed fetch.
	KeyIDs []receipt.KeyID `json:"key_ids"`
	Detail string          `json:"detail"`
}
