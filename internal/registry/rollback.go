package registry

import (
	"context"
	"errors"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// A restore, or a failover to an asynchronous standby, can take back a
// revocation. A replica that saw it does not: it refuses to use that registry
// until it has written the revocation again, which then holds for every
// replica. The same goes for a deleted token and a suspension.
//
// This alone stops no verdicts: a replica can see a change whose commit was never
// confirmed, which even a synchronous standby may lack. The guard knows which were.

// ErrRolledBack means that the database lacks restrictions that this replica has seen. ReapplyRevocations puts them back.
var ErrRolledBack = errkind.Unavailable.Errorf("the database has lost revocations that this replica saw")

const mendReason = "repeated after the database was rolled back"

// SameHistory reports whether one of the two snapshots continues the other.
func (s *Snapshot) SameHistory(other *Snapshot) bool { return s.history == other.history }

// replacedBy returns the snapshot of another history, which owes this one's restrictions.
func (s *Snapshot) replacedBy(records []*Record) *Snapshot {
	next := Build(records)
	next.owed = slices.Clone(s.owed)
	suspended := map[string]bool{}
	for _, at := range s.events {
		event := s.event(at)
		suspends := event.Deployer != nil && s.Deployer(event.Deployer.Name).Suspended && !suspended[event.Deployer.Name]
		if suspends {
			suspended[event.Deployer.Name] = true
		}
		if suspends || event.Action == api.KeyRevokedAction || event.Action == api.KeyBarredAction || event.Action == api.TokenDeletedAction {
			next.owed = append(next.owed, event)
		}
	}
	next.dropSettled()
	return next
}

func (s *Snapshot) dropSettled() {
	s.owed = slices.DeleteFunc(slices.Clone(s.owed), func(event *api.Event) bool {
		switch event.Action {
		case api.KeyRevokedAction:
			key := s.Key(event.Key.KeyID)
			return key != nil && key.Status == api.StatusRevoked
		case api.KeyBarredAction:
			return s.barred.get(event.Subject, s.Version) || s.isRevoked(keyIDIn(event))
		case api.TokenDeletedAction:
			return s.tokens.get(event.Token.ID, s.Version) == nil
		}
		return s.Deployer(event.Deployer.Name).Suspended
	})
}

// ReapplyRevocations writes again the restrictions that the database has lost, if any.
func (r *Registry) ReapplyRevocations(ctx context.Context) error {
	return r.change(ctx, Service, func(*change) error { return nil })
}

// repeatOwed takes a transaction of its own, ahead of any plan.
func (c *change) repeatOwed() {
	for _, lost := range c.owed {
		event := api.Event{Action: lost.Action, Subject: lost.Subject, Key: lost.Key, Token: lost.Token, Reason: mendReason}
		if lost.Action == api.KeyBarredAction {
			if key := c.Key(keyIDIn(lost)); key != nil {
				event.Action = api.KeyRevokedAction
				event.Key = revokedKey(key, lost.At, lost.Reason)
			}
		}
		if lost.Deployer != nil {
			policy := c.Deployer(lost.Deployer.Name)
			policy.Suspended, event.Deployer = true, &policy
		}
		c.add(event)
	}
}

// readMended is catchUp for a caller that holds no lock.
func (r *Registry) readMended(ctx context.Context) (*Snapshot, error) {
	for {
		snapshot, _, err := r.catchUp(ctx, r.pool)
		if err != nil || len(snapshot.owed) == 0 {
			return snapshot, err
		}
		if err := r.ReapplyRevocations(ctx); err != nil {
			return nil, errors.Join(ErrRolledBack, err)
		}
	}
}
