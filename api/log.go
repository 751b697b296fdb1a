package api

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/receipt"
)

// Consistency is an RFC 6962 proof that one tree extends another.
type Consistency struct {
	Proof [][32]byte `json:"proof"`
}

// Inclusion is an RFC 6962 proof that a leaf is in the tree that a checkpoint signs.
type Inclusion struct {
	Leaf       []byte     `json:"leaf_base64"`
	Index      int64      `json:"index"`
	Proof      [][32]byte `json:"proof"`
	Checkpoint string     `json:"checkpoint"`
}

// Evidence holds everything that is needed to recompute a verdict offline. The log's leaf
// commits to Verdict and Inputs, and Inputs commits to the receipts, keys, deployers and policies.
type Evidence struct {
	// Verdict is the JSON of a [Verdict].
	Verdict jsontext.Value `json:"verdict"`
	// Inputs is what the checks read, besides receipts, keys, deployers and policies.
	Inputs          jsontext.Value   `json:"inputs"`
	Receipts        receipt.Chain    `json:"receipts"`
	AuxiliaryChains []receipt.Chain  `json:"auxiliary_chains"`
	Keys            []EvidenceKey    `json:"keys"`
	Deployers       []Deployer       `json:"deployers"`
	Policies        []EvidencePolicy `json:"policies,omitempty"`
	Log             Inclusion        `json:"log"`
}

// EvidenceKey is a [Key] as it was at the time of the verdict, without the members that
// verdicts do not commit to.
type EvidenceKey struct {
	KeyID     receipt.KeyID `json:"key_id"`
	Deployer  string        `json:"deployer"`
	PublicKey PublicKey     `json:"public_key"`
	Status    KeyStatus     `json:"status"`
	NotBefore *time.Time    `json:"not_before"`
	NotAfter  *time.Time    `json:"not_after"`
	SystemID  *string       `json:"system_id"`
	TenantID  *string       `json:"tenant_id"`
}
