package api

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/receipt"
)

// Revocation is what a consumer is told about a revoked key that its accepts rested on.
type Revocation struct {
	KeyID     receipt.KeyID `json:"key_id"`
	Deployer  string        `json:"deployer"`
	Reason    string        `json:"reason"`
	RevokedAt time.Time     `json:"revoked_at"`
	// LeakedAt is an admin's time of the leak. Accepts from before it are not recalled.
	LeakedAt *time.Time `json:"leaked_at,omitzero"`
	// SelfRevoked means that whoever held the key revoked it, and wrote Reason. That may be a thief.
	SelfRevoked bool `json:"self_revoked,omitzero"`
}

// Recall lists some of one consumer's accepts that rested on a revoked key, newest first.
// A large recall comes as several of these.
type Recall struct {
	Revocation
	Consumer   string      `json:"consumer"`
	VerdictIDs []uuid.UUID `json:"verdict_ids"`
	// Cursor continues GET /recalls after this item. Keep that of the last item that you
	// handled, and send it with the next poll. A webhook's message has none.
	Cursor string `json:"cursor,omitzero"`
}
