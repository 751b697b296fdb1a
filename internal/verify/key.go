package verify

import (
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkKey is check 2.
func (c *chain) checkKey(position int) *fault {
	r := c.receipts[position]
	key := c.registry.Key(r.KeyID)
	if key == nil || key.Deployer != r.Deployer {
		return faultf(api.KeyUnknown, "key %s is not pinned for deployer %q: an admin must pin it", r.KeyID, r.Deployer)
	}
	c.keys[position] = key
	switch {
	case key.NotBefore != nil && r.CreatedAt.Before(*key.NotBefore):
		return faultf(api.KeyNotValid, "the receipt was created at %s, but key %s is valid only from %s", stamp(r.CreatedAt), r.KeyID, stamp(*key.NotBefore))
	case !inWindow(key, r.CreatedAt):
		return faultf(api.KeyNotValid, "the receipt was created at %s, but key %s was valid only until %s", stamp(r.CreatedAt), r.KeyID, stamp(*key.NotAfter))
	case !inScope(key, r):
		return faultf(api.KeyOutOfScope, "key %s is pinned for another system_id or tenant_id than the receipt's (%q, %q)", r.KeyID, r.SystemID, r.Context.TenantID)
	}
	return nil
}

// checkRevocation is check 3. It reads no time, since a thief can write any.
func (c *chain) checkRevocation(position int) *fault {
	r := c.receipts[position]
	if isRevoked(c.keys[position]) {
		return faultf(api.KeyRevoked, "key %s of deployer %q has been revoked", r.KeyID, r.Deployer)
	}
	if c.registry.Deployer(r.Deployer).Suspended {
		return faultf(api.DeployerSuspended, "deployer %q is suspended", r.Deployer)
	}
	return nil
}

// isRevoked fails closed on a status that it does not know, as in a mistyped export.
func isRevoked(key *api.Key) bool {
	return key.Status != api.StatusActive && key.Status != api.StatusRetired
}

func inWindow(key *api.Key, t time.Time) bool {
	return (key.NotBefore == nil || !t.Before(*key.NotBefore)) && (key.NotAfter == nil || t.Before(*key.NotAfter))
}

func inScope(key *api.Key, r *receipt.Receipt) bool {
	return (key.SystemID == nil || *key.SystemID == r.SystemID) && (key.TenantID == nil || *key.TenantID == r.Context.TenantID)
}
