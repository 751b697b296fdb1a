package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// Apply makes the keys of the deployers that the request names match the request, in one
// transaction. It pins the listed keys and retires the others, but never undoes a retirement or a
// revocation. It applies the listed settings too, but never loosens those of a deployer that exists.
// A successor of a listed key counts as listed, with that entry's not_after. A file therefore does
// not undo a partner's rotation, and a rotation does not escape the file's end.
// Other deployers are left alone, so that applying the wrong file cannot stop them. If any entry is
// refused, nothing changes.
func (r *Registry) Apply(ctx context.Context, actor Actor, request *api.ApplyKeys) (applied api.Applied, err error) {
	wanted := make([]*api.Key, len(request.Keys))
	listed := make(map[receipt.KeyID]*api.Key, len(wanted))
	for i := range request.Keys {
		wanted[i], err = r.newKey(&request.Keys[i])
		if err != nil {
			return applied, atEntry(i, err)
		}
		if listed[wanted[i].KeyID] != nil {
			return applied, errkind.Invalid.Errorf("keys[%d]: key %s is listed twice", i, wanted[i].KeyID)
		}
		listed[wanted[i].KeyID] = wanted[i]
	}
	if err := checkSettings(request.Deployers); err != nil {
		return applied, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		applied = api.Applied{}
		for _, settings := range request.Deployers {
			c.applySettings(settings.WithDefaults(), &applied)
		}
		retiredUnlisted := map[string]bool{}
		for i, key := range wanted {
			if err := c.applyKey(key, &applied); err != nil {
				return atEntry(i, err)
			}
			if retiredUnlisted[key.Deployer] {
				continue
			}
			retiredUnlisted[key.Deployer] = true
			c.retireUnlisted(key.Deployer, listed, &applied)
		}
		if request.DryRun {
			refusal := actor.mayMake(c)
			c.records = nil
			return refusal
		}
		return nil
	})
	return applied, err
}

func (c *change) retireUnlisted(deployer string, listed map[receipt.KeyID]*api.Key, applied *api.Applied) {
	ring := newKeyring(c.KeysOf(deployer))
	// Each key follows the entry of its nearest listed ancestor. A revoked or suspended key vouches
	// for nothing, even if the file still lists it.
	entries := map[receipt.KeyID]*api.Key{}
	queue := slices.DeleteFunc(slices.Clone(ring.ids), func(id receipt.KeyID) bool { return listed[id] == nil || !isTrusted(ring.keys[id]) })
	for _, id := range queue {
		entries[id] = listed[id]
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, successor := range ring.endorsed[queue[0]] {
			if entries[successor] == nil {
				entries[successor] = entries[queue[0]]
				queue = append(queue, successor)
			}
		}
	}
	for _, id := range slices.Backward(ring.ids) {
		switch entry := entries[id]; {
		case listed[id] != nil:
		case entry == nil:
			c.applyRetirement(ring.keys[id], c.now, applied)
		case entry.NotAfter != nil:
			c.applyRetirement(ring.keys[id], *entry.NotAfter, applied)
		}
	}
}

func checkSettings(deployers []api.DeployerSettings) error {
	listed := make(map[string]bool, len(deployers))
	for i, settings := range deployers {
		if err := checkName(fmt.Sprintf("deployers[%d]: name", i), &settings.Name); err != nil {
			return err
		}
		if err := checkKeySetURL(settings.KeySetURL); err != nil {
			return errkind.Invalid.Errorf("deployers[%d]: %v", i, err)
		}
		if listed[settings.Name] {
			return errkind.Invalid.Errorf("deployers[%d]: %q is listed twice", i, settings.Name)
		}
		listed[settings.Name] = true
	}
	return nil
}

func (c *change) applySettings(wanted api.Deployer, applied *api.Applied) {
	settings := wanted
	if c.HasDeployer(wanted.Name) {
		current := c.Deployer(wanted.Name)
		settings = strictest(wanted, current)
		// Dropping the key set would also cut off the revocations that are published there.
		settings.KeySetURL = current.KeySetURL
		wanted.KeySetURL = cmp.Or(wanted.KeySetURL, current.KeySetURL)
	}
	if c.setDeployer(settings, "") {
		applied.Configured = append(applied.Configured, settings)
	}
	if settings != wanted {
		applied.Stricter = append(applied.Stricter, settings)
	}
}

func (c *change) applyKey(wanted *api.Key, applied *api.Applied) error {
	pinned := c.Key(wanted.KeyID)
	switch {
	case c.isBarred(wanted.KeyID):
		barred := *wanted
		barred.Status = api.StatusRevoked
		applied.Revoked = append(applied.Revoked, barred)
		return nil
	case pinned == nil:
		applied.Pinned = append(applied.Pinned, *c.pin(wanted))
		return nil
	case pinned.Status == api.StatusRevoked:
		applied.Revoked = append(applied.Revoked, *pinned)
		return nil
	case pinned.Status == api.StatusSuspended:
		applied.Suspended = append(applied.Suspended, *pinned)
	}
	// A different not_after is no conflict if it is earlier, which retires the key, or if the key
	// is already retired.
	rest := *wanted
	if pinned.Status != api.StatusActive || wanted.NotAfter != nil && (pinned.NotAfter == nil || wanted.NotAfter.Before(*pinned.NotAfter)) {
		rest.NotAfter = pinned.NotAfter
	}
	if err := conflict(pinned, &rest); err != nil {
		return err
	}
	if pinned.NotAfter != nil && (wanted.NotAfter == nil || wanted.NotAfter.After(*pinned.NotAfter)) {
		applied.EndedEarlier = append(applied.EndedEarlier, *pinned)
	} else if wanted.NotAfter != nil {
		c.applyRetirement(pinned, *wanted.NotAfter, applied)
	}
	return nil
}

func (c *change) applyRetirement(key *api.Key, notAfter time.Time, applied *api.Applied) {
	if retired := c.retire(key, &notAfter); retired != key {
		applied.Retired = append(applied.Retired, *retired)
	}
}

// atEntry adds the index of the request's entry to an error's message, and keeps its kind.
func atEntry(index int, err error) error {
	if known, ok := errkind.Of(err); ok {
		return known.Kind.Errorf("keys[%d]: %s", index, known.Message)
	}
	return err
}
