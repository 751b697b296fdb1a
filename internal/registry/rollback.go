package registry

import (
	"context"
	"errors"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// A restore, or a failover to an asynchronous standby, can lose a restriction: a revocation, a
// token's deletion, a deployer's suspension or an enforced policy. A replica that saw the
// restriction refuses to use the registry until it has written the restriction again, which then
// holds for every replica.
//
// A rolled-back registry does not by itself stop verdicts. A replica can see a change whose commit
// was never confirmed, and even a synchronous standby may lack such a change. Package continuity
// decides whether confirmed commits were lost.

// ErrRolledBack means that the database lacks restrictions that this replica has seen. ReapplyRevocations puts them back.
var ErrRolledBack = errkind.Unavailable.Errorf("the database has lost revocations that this replica saw")

const reappliedReason = "repeated after the database was rolled back"

// SameHistory reports whether one of the two snapshots continues the other.
func (s *Snapshot) SameHistory(other *Snapshot) bool { return s.history == other.history }

// replacedBy returns a snapshot of the rolled-back events, which also lists the restrictions of
// this snapshot that they lack.
func (s *Snapshot) replacedBy(records []*Record) *Snapshot {
	next := Build(records)
	next.lostRestrictions = slices.Clone(s.lostRestrictions)
	next.lostPolicies = slices.Concat(s.lostPolicies, s.policyEntries())
	suspended := map[string]bool{}
	for _, at := range s.events {
		event := s.event(at)
		suspends := event.Deployer != nil && s.Deployer(event.Deployer.Name).Suspended && !suspended[event.Deployer.Name]
		if suspends {
			suspended[event.Deployer.Name] = true
		}
		if suspends || event.Action == api.WebhookDeletedAction || event.Action == api.KeyRevokedAction || event.Action == api.KeyBarredAction || event.Action == api.TokenDeletedAction {
			next.lostRestrictions = append(next.lostRestrictions, event)
		}
	}
	next.dropReappliedRestrictions()
	return next
}

// lacksRestrictions reports whether restrictions must be reapplied before the snapshot is used.
func (s *Snapshot) lacksRestrictions() bool { return len(s.lostRestrictions)+len(s.lostPolicies) > 0 }

// dropReappliedRestrictions forgets the lost restrictions that are in force again.
func (s *Snapshot) dropReappliedRestrictions() {
	s.lostPolicies = s.lostEnforcement(s.lostPolicies)
	s.lostRestrictions = slices.DeleteFunc(slices.Clone(s.lostRestrictions), func(event *api.Event) bool {
		switch event.Action {
		case api.KeyRevokedAction:
			key := s.Key(event.Key.KeyID)
			return key != nil && key.Status == api.StatusRevoked
		case api.KeyBarredAction:
			return s.barred.get(event.Subject, s.Version) || s.isRevoked(keyIDIn(event))
		case api.WebhookDeletedAction:
			return s.Webhook(event.Webhook.ID) == nil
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

// reapplyLostRestrictions adds an event for each restriction that the database has lost.
func (c *change) reapplyLostRestrictions() {
	c.reapplyPolicies(c.lostPolicies)
	for _, record := range c.records {
		if record.Reapplies != nil { // A recovered copy keeps its own reason.
			record.Reason = reappliedReason
		}
	}
	for _, lost := range c.lostRestrictions {
		event := api.Event{Action: lost.Action, Subject: lost.Subject, Key: lost.Key, Token: lost.Token, Webhook: lost.Webhook, Reason: reappliedReason}
		if lost.Action == api.KeyBarredAction {
			if key := c.Key(keyIDIn(lost)); key != nil {
				event.Action = api.KeyRevokedAction
				event.Key = revokedKey(key, lost.At, lost.Reason)
			}
		}
		if lost.Deployer != nil {
			settings := c.Deployer(lost.Deployer.Name)
			settings.Suspended = true
			event.Deployer = &settings
		}
		c.add(event)
	}
}

// catchUpAndReapply returns the newest snapshot, after it has reapplied any lost restrictions. The
// caller must not hold the registry's lock.
func (r *Registry) catchUpAndReapply(ctx context.Context) (*Snapshot, error) {
	for {
		snapshot, _, err := r.catchUp(ctx, r.pool)
		if err != nil || !snapshot.lacksRestrictions() {
			return snapshot, err
		}
		if err := r.ReapplyRevocations(ctx); err != nil {
			return nil, errors.Join(ErrRolledBack, err)
		}
	}
}
