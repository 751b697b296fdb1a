package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A key's successors are the keys that it endorsed, the keys that those endorsed, and so on. What
// happens to them depends only on when this registry pinned them. A time in an endorsement would
// be the thief's to choose.

// A keyring is one deployer's keys, and who endorsed whom.
type keyring struct {
	ids  []receipt.KeyID // oldest first
	keys map[receipt.KeyID]*api.Key
	// endorsed lists the keys that each key endorsed directly.
	endorsed map[receipt.KeyID][]receipt.KeyID
}

func newKeyring(newestFirst []*api.Key) *keyring {
	ring := &keyring{keys: map[receipt.KeyID]*api.Key{}, endorsed: map[receipt.KeyID][]receipt.KeyID{}}
	for _, key := range slices.Backward(newestFirst) {
		ring.put(key)
	}
	return ring
}

// keyringOf returns a deployer's keys with the change's events so far applied.
func (c *change) keyringOf(deployer string) *keyring {
	ring := newKeyring(c.KeysOf(deployer))
	for _, record := range c.records {
		if record.Key != nil && record.Key.Deployer == deployer {
			ring.put(record.Key)
		}
	}
	return ring
}

func (k *keyring) put(key *api.Key) {
	if k.keys[key.KeyID] == nil {
		k.ids = append(k.ids, key.KeyID)
		if key.EndorsedBy != nil {
			k.endorsed[*key.EndorsedBy] = append(k.endorsed[*key.EndorsedBy], key.KeyID)
		}
	}
	k.keys[key.KeyID] = key
}

// isTrusted reports whether a key is neither revoked nor suspended.
func isTrusted(key *api.Key) bool {
	return key.Status == api.StatusActive || key.Status == api.StatusRetired
}

// withSuccessors returns these keys and all their successors.
func (k *keyring) withSuccessors(ids ...receipt.KeyID) []receipt.KeyID {
	var found []receipt.KeyID
	seen := map[receipt.KeyID]bool{} // Merged histories can hold a cycle.
	for queue := slices.Clone(ids); len(queue) > 0; queue = queue[1:] {
		if id := queue[0]; !seen[id] {
			seen[id] = true
			found = append(found, id)
			queue = append(queue, k.endorsed[id]...)
		}
	}
	return found
}

// distrustSuccessors adds the suspensions and marks that follow from the change's events so far:
// from each revocation, and for each new key from the state of its endorser. After a restore or a
// rollback, that also covers a key that was pinned in a history that lacked the revocation.
func (c *change) distrustSuccessors() {
	rings := map[string]*keyring{}
	for _, record := range slices.Clone(c.records) {
		key := record.Key
		if key == nil {
			continue
		}
		if rings[key.Deployer] == nil {
			rings[key.Deployer] = c.keyringOf(key.Deployer)
		}
		ring := rings[key.Deployer]
		if key.Status == api.StatusRevoked {
			for _, id := range ring.endorsed[key.KeyID] {
				c.inheritDistrust(ring, id, key, ring.keys[id].PinnedAt)
			}
		}
		if c.Key(key.KeyID) == nil {
			c.distrustNewKey(ring, key)
		}
	}
}

// distrustNewKey gives a new key the suspension or mark that it would have if it had been pinned
// before its ancestors were revoked. A revoked key's latest state does not show whether it descends
// from a leak, nor every time of a leak that it was revoked with. So this looks at each of its
// revocations, and then at its own endorser.
func (c *change) distrustNewKey(ring *keyring, key *api.Key) {
	seen := map[receipt.KeyID]bool{} // Merged histories can hold a cycle.
	for link := key; link.EndorsedBy != nil && !seen[link.KeyID]; {
		seen[link.KeyID] = true
		endorser := ring.keys[*link.EndorsedBy]
		if endorser == nil {
			return
		}
		for _, state := range append(c.revocationsOf(endorser.KeyID), endorser) {
			c.inheritDistrust(ring, key.KeyID, state, link.PinnedAt)
		}
		if endorser.Status != api.StatusRevoked {
			return
		}
		link = endorser
	}
}

// inheritDistrust suspends or marks a key and its successors, if an ancestor's state calls for
// that. endorsedAt is when the key by which they descend from that ancestor was pinned. It passes
// through revoked keys, because a thief can revoke the middle of a line.
func (c *change) inheritDistrust(ring *keyring, id receipt.KeyID, endorser *api.Key, endorsedAt time.Time) {
	suspend := endorser.Status == api.StatusSuspended || endorser.LeakedAt != nil && !endorsedAt.Before(*endorser.LeakedAt)
	mark := endorser.NeedsReview || endorser.Status == api.StatusRevoked && endorser.LeakedAt == nil
	if !suspend && !mark {
		return
	}
	for _, successor := range ring.withSuccessors(id) {
		key := *ring.keys[successor]
		switch {
		case !isTrusted(&key):
		case suspend:
			key.Status = api.StatusSuspended
			ring.put(c.setKey(api.KeySuspendedAction, &key, fmt.Sprintf("it descends from key %s, which may have been in a thief's hands by then", endorser.KeyID)))
		case !key.NeedsReview:
			key.NeedsReview = true
			ring.put(c.setKey(api.KeyMarkedAction, &key, fmt.Sprintf("it descends from key %s, which is revoked or marked for review", endorser.KeyID)))
		}
	}
}

// ApprovePinned lifts a pinned key's suspension and its mark for review, but not those of its
// successors. It returns an errkind.Conflict error if the key is revoked or another deployer's, or
// if the request gives limits that the key does not have.
func (r *Registry) ApprovePinned(ctx context.Context, actor Actor, id receipt.KeyID, request *api.ApproveKey) (api.Key, error) {
	return r.changeKey(ctx, actor, id, func(c *change, key *api.Key) (*api.Key, error) {
		wanted := *key
		wanted.Deployer = request.Deployer
		wanted.NotBefore = cmp.Or(request.NotBefore, key.NotBefore)
		wanted.NotAfter = cmp.Or(request.NotAfter, key.NotAfter)
		wanted.SystemID = cmp.Or(request.SystemID, key.SystemID)
		wanted.TenantID = cmp.Or(request.TenantID, key.TenantID)
		if err := conflict(key, &wanted); err != nil {
			return nil, err
		}
		return c.approve(key), nil
	})
}

func (c *change) approve(key *api.Key) *api.Key {
	approved := *key
	approved.NeedsReview = false
	if key.Status == api.StatusSuspended {
		approved.Status = api.StatusActive
		if key.ReplacedBy != nil {
			approved.Status = api.StatusRetired
		}
	}
	if approved == *key {
		return key
	}
	return c.setKey(api.KeyApprovedAction, &approved, "")
}
