package registry

import (
	"context"
	"errors"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// A restore, or a failover to an asynchronous standby, can lose a restriction: a revocation, the
// end of a credential, a deployer's suspension or an enforced policy. A replica that saw the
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
	restricted := map[string]bool{}
	for _, at := range s.events {
		event := s.event(at)
		if settings := event.Deployer; settings != nil && !restricted[settings.Name] && (s.Deployer(settings.Name).Suspended || settings.KeySetURL != "") {
			restricted[settings.Name] = true
			event.Deployer = new(s.Deployer(settings.Name))
			next.lostRestrictions = append(next.lostRestrictions, event)
		}
		if endsIdentity(event) || event.Action == api.WebhookDeletedAction || event.Action == api.KeyRevokedAction || event.Action == api.KeyBarredAction || event.Action == api.TokenDeletedAction {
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
		if endsIdentity(event) {
			return s.holdsIdentityEnd(event)
		}
		switch event.Action {
		case api.KeyRevokedAction:
			return s.holdsRevocation(event.Key)
		case api.KeyBarredAction:
			return s.barred.get(event.Subject, s.Version) || s.isRevoked(keyIDIn(event))
		case api.WebhookDeletedAction:
			return s.Webhook(event.Webhook.ID) == nil
		case api.TokenDeletedAction:
			return s.tokens.get(event.Token.ID, s.Version) == nil
		}
		current := s.Deployer(event.Deployer.Name)
		return restrictedAs(current, event.Deployer) == current
	})
}

// restrictedAs returns a deployer's settings with the restrictions of those that a rollback lost:
// a suspension, and the end of following a key set, whose host may be a thief's.
func restrictedAs(settings api.Deployer, lost *api.Deployer) api.Deployer {
	settings.Suspended = settings.Suspended || lost.Suspended
	if settings.KeySetURL != lost.KeySetURL {
		settings.KeySetURL = ""
	}
	return settings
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
		if endsIdentity(lost) {
			c.repeatIdentityEnd(lost)
			continue
		}
		event := api.Event{Action: lost.Action, Subject: lost.Subject, Key: lost.Key, Statement: lost.Statement, Token: lost.Token, Webhook: lost.Webhook, Reason: reappliedReason}
		if lost.Action == api.KeyBarredAction {
			if key := c.Key(keyIDIn(lost)); key != nil {
				event.Action = api.KeyRevokedAction
				event.Key = revokedKey(key, lost.At, lost.Reason)
			}
		}
		if lost.Deployer != nil {
			event.Deployer = new(restrictedAs(c.Deployer(lost.Deployer.Name), lost.Deployer))
		}
		c.add(event)
	}
	c.distrustSuccessors()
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
