package registry

import (
	"context"
	"time"
	"unicode/utf8"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/receipt"
)

// maxReasonBytes bounds the free text of an event, which every replica holds for good.
const maxReasonBytes = 2048

// Pin adds a key, and reports whether it is new. Pinning the same key again in the same way
// changes nothing. Pin returns an errkind.Conflict error if the key was revoked, or is pinned with
// another deployer, scope or window.
func (r *Registry) Pin(ctx context.Context, actor Actor, request *api.PinKey) (key api.Key, created bool, err error) {
	wanted, err := r.newKey(request)
	if err != nil {
		return key, false, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		if err := c.refuseBarred(wanted.KeyID); err != nil {
			return err
		}
		pinned := c.Key(wanted.KeyID)
		created = pinned == nil
		if created {
			pinned = c.pin(wanted)
		} else if err := conflict(pinned, wanted); err != nil {
			return err
		}
		key = Shown(pinned, c.now)
		return nil
	})
	return key, created, err
}

func (r *Registry) newKey(request *api.PinKey) (*api.Key, error) {
	for _, err := range []error{
		checkName("deployer", &request.Deployer), checkName("system_id", request.SystemID), checkName("tenant_id", request.TenantID),
	} {
		if err != nil {
			return nil, err
		}
	}
	if request.NotBefore != nil && request.NotAfter != nil && !request.NotBefore.Before(*request.NotAfter) {
		return nil, errkind.Invalid.Errorf("not_before must be earlier than not_after")
	}
	public, err := pubkey.ParseJSON(request.PublicKey)
	if err != nil {
		return nil, errkind.Invalid.Errorf("public_key %v", err)
	}
	if err := pubkey.CheckID(public, request.KeyID); err != nil {
		return nil, errkind.Invalid.Errorf("public_key %v", err)
	}
	if public == r.LogKey {
		return nil, errkind.Conflict.Errorf("public_key is the log's own key, which signs checkpoints only")
	}
	return &api.Key{
		KeyID: receipt.KeyIDOf(public[:]), Deployer: request.Deployer, PublicKey: public, Status: api.StatusActive,
		NotBefore: request.NotBefore, NotAfter: request.NotAfter, SystemID: request.SystemID, TenantID: request.TenantID,
	}, nil
}

func (c *change) pin(key *api.Key) *api.Key {
	key.PinnedAt = c.now
	return c.setKey(api.KeyPinnedAction, key, "")
}

func (c *change) setKey(action api.Action, key *api.Key, reason string) *api.Key {
	c.add(api.Event{Action: action, Subject: key.KeyID.String(), Key: key, Reason: reason})
	return key
}

// conflict returns an error that says how a pinned key differs from the wanted one, or nil if it
// does not.
func conflict(pinned, wanted *api.Key) error {
	sameName := func(a, b string) bool { return a == b }
	var how string
	switch {
	case pinned.Status == api.StatusRevoked:
		how = "was revoked, and can never be pinned again"
	case pinned.PublicKey != wanted.PublicKey:
		how = "is the id of another public key: make a new key"
	case pinned.Deployer != wanted.Deployer:
		how = "is already pinned for the deployer " + pinned.Deployer
	case !same(pinned.SystemID, wanted.SystemID, sameName) || !same(pinned.TenantID, wanted.TenantID, sameName):
		how = "is already pinned with another system_id or tenant_id: a new scope needs a new key"
	case !same(pinned.NotBefore, wanted.NotBefore, time.Time.Equal) || !same(pinned.NotAfter, wanted.NotAfter, time.Time.Equal):
		how = "is already pinned with another window, which only retiring it can shorten"
	default:
		return nil
	}
	return errkind.Conflict.Errorf("key %s %s", pinned.KeyID, how)
}

func same[T any](a, b *T, equal func(T, T) bool) bool {
	return a == b || a != nil && b != nil && equal(*a, *b)
}

// Retire ends a key's validity window at notAfter, or now if that is nil. It never widens a
// window: a notAfter later than the present end is an errkind.Conflict error, as is a revoked key.
func (r *Registry) Retire(ctx context.Context, actor Actor, id receipt.KeyID, notAfter *time.Time) (api.Key, error) {
	return r.changeKey(ctx, actor, id, func(c *change, key *api.Key) (*api.Key, error) {
		switch {
		case key.Status == api.StatusRevoked:
			return nil, errkind.Conflict.Errorf("key %s was revoked, so it cannot be retired: nothing under it verifies", id)
		case notAfter != nil && key.NotAfter != nil && notAfter.After(*key.NotAfter):
			return nil, errkind.Conflict.Errorf("key %s already ends at %s, and retiring cannot move that later: pin a new key", id, key.NotAfter.Format(time.RFC3339Nano))
		}
		return c.retire(key, notAfter), nil
	})
}

func (c *change) retire(key *api.Key, notAfter *time.Time) *api.Key {
	if notAfter == nil {
		notAfter = &c.now
	}
	if key.Status == api.StatusRevoked || key.NotAfter != nil && !notAfter.Before(*key.NotAfter) {
		return key
	}
	retired := *key
	retired.Status = retiredStatus(key)
	retired.NotAfter = new(*notAfter)
	return c.setKey(api.KeyRetiredAction, &retired, "")
}

// retiredStatus returns the status of an unrevoked key once its window is closed. Retiring must not
// lift a suspension, because what a retired key signed earlier verifies.
func retiredStatus(key *api.Key) api.KeyStatus {
	if key.Status == api.StatusSuspended {
		return api.StatusSuspended
	}
	return api.StatusRetired
}

func (r *Registry) changeKey(ctx context.Context, actor Actor, id receipt.KeyID, plan func(*change, *api.Key) (*api.Key, error)) (result api.Key, err error) {
	err = r.change(ctx, actor, func(c *change) error {
		key, err := c.NeedKey(id)
		if err != nil {
			return err
		}
		key, err = plan(c, key)
		if err != nil {
			return err
		}
		result = Shown(key, c.now)
		return nil
	})
	return result, err
}

// NeedKey returns a key, or an errkind.NotFound error if the id was never pinned.
func (s *Snapshot) NeedKey(id receipt.KeyID) (*api.Key, error) {
	if key := s.Key(id); key != nil {
		return key, nil
	}
	return nil, errkind.NotFound.Errorf("no key %s is pinned", id)
}

// checkName validates the name in a request's member. A nil name is an absent one, and is valid.
func checkName(member string, name *string) error {
	if name != nil {
		if err := receipt.CheckName(*name); err != nil {
			return errkind.Invalid.Errorf("%s %v", member, err)
		}
	}
	return nil
}

func checkReason(reason string) error {
	if len(reason) > maxReasonBytes || !utf8.ValidString(reason) {
		return errkind.Invalid.Errorf("reason must be at most %d bytes of UTF-8", maxReasonBytes)
	}
	return nil
}
