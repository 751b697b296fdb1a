package verify

import (
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkKey requires the receipt's key to be pinned for its deployer, to have been
// valid when the receipt was created, and to cover its system and tenant.
func (c *chain) checkKey(position int) *fault {
	r := c.receipts[position]
	key := c.registry.Key(r.KeyID)
	if key == nil || key.Deployer != r.Deployer {
		return faultf(api.KeyUnknown, "key %s is not pinned for deployer %q: an admin must pin it", r.KeyID, r.Deployer)
	}
	c.keys[position] = key
	switch {
	case key.NotBefore != nil && r.CreatedAt.Before(*key.NotBefore):
		return faultf(api.KeyNotValid, "the receipt was created at %s, but key %s is valid only from %s", formatTime(r.CreatedAt), r.KeyID, formatTime(*key.NotBefore))
	case !inWindow(key, r.CreatedAt):
		return faultf(api.KeyNotValid, "the receipt was created at %s, but key %s was valid only until %s", formatTime(r.CreatedAt), r.KeyID, formatTime(*key.NotAfter))
	case !inScope(key, r):
		return faultf(api.KeyOutOfScope, "key %s is pinned for another system_id or tenant_id than the receipt's (%q, %q)", r.KeyID, r.SystemID, r.Context.TenantID)
	}
	return nil
}

// checkRevocation requires the key to be unrevoked and its deployer not to be
// suspended. It ignores when the receipt was created, because whoever stole a key
// can write any time into a receipt.
func (c *chain) checkRevocation(position int) *fault {
	r := c.receipts[position]
	if c.keys[position].Status == api.StatusSuspended {
		return faultf(api.KeyRevoked, "key %s of deployer %q is suspended until an admin approves it, because it descends from a key that had leaked", r.KeyID, r.Deployer)
	}
	if isRevoked(c.keys[position]) {
		return faultf(api.KeyRevoked, "key %s of deployer %q has been revoked", r.KeyID, r.Deployer)
	}
	if c.registry.Deployer(r.Deployer).Suspended {
		return faultf(api.DeployerSuspended, "deployer %q is suspended", r.Deployer)
	}
	return nil
}

// isRevoked reports whether a key is revoked or suspended. It fails closed: an unknown
// status, such as a typing error in an exported registry, counts as revoked.
func isRevoked(key *api.Key) bool {
	return key.Status != api.StatusActive && key.Status != api.StatusRetired
}

// inWindow reports whether t is within the key's period of validity.
func inWindow(key *api.Key, t time.Time) bool {
	return (key.NotBefore == nil || !t.Before(*key.NotBefore)) && (key.NotAfter == nil || t.Before(*key.NotAfter))
}

// inScope reports whether the key may sign for the receipt's system and tenant.
func inScope(key *api.Key, r *receipt.Receipt) bool {
	return (key.SystemID == nil || *key.SystemID == r.SystemID) && (key.TenantID == nil || *key.TenantID == r.Context.TenantID)
}
