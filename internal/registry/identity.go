package registry

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry/journal"
)

// Issuers and bindings never change, and their deletion is final, as a token's is. A restore can
// therefore merge histories by id. That may leave two issuers with one URL, or two bindings of one
// workload, and JWTs that match both are refused until an admin deletes one.

// identities holds every state that each issuer and binding has had, and the ends of people's sessions.
type identities struct {
	issuerByID  versions[uuid.UUID, *api.Issuer]  // nil once deleted
	bindingByID versions[uuid.UUID, *api.Binding] // nil once deleted
	// These two list those that are not deleted.
	issuersByURL versions[string, []*api.Issuer]
	bindingsOf   versions[api.Workload, []*api.Binding]

	sessionEpochs versions[string, uuid.UUID] // by a person's name, the latest sessions_ended event
	// heldSessionEnds has the ids of the sessions_ended events, and of the lost ones that they repeat.
	heldSessionEnds versions[uuid.UUID, bool]
}

// Authorizes reports whether a caller that has been authenticated still has its authority. This is
// the one rule for every kind of credential. A request applies it when it is admitted, and again
// under the registry's lock if it commits anything.
func (s *Snapshot) Authorizes(caller *auth.Principal, now time.Time) bool {
	switch {
	case caller.JWT != nil:
		return now.Before(caller.JWT.ExpiresAt) &&
			inForce(s, &s.bindingByID, caller.JWT.BindingID) && inForce(s, &s.issuerByID, caller.JWT.IssuerID)
	case caller.SignOn != nil:
		return now.Before(caller.SignOn.ExpiresAt) && caller.SignOn.Epoch == s.SessionEpoch(caller.Name) && !s.AwaitsConfirmation()
	}
	return s.Token(caller.TokenID, now) != nil
}

// inForce reports whether an item exists, and is not from before a restore that awaits confirmation.
func inForce[T any](s *Snapshot, items *versions[uuid.UUID, *T], id uuid.UUID) bool {
	if s.AwaitsConfirmation() && items.get(id, slices.Max(s.restores.unconfirmed)) != nil {
		return false
	}
	return items.get(id, s.Version) != nil
}

func (s *Snapshot) applyIdentityEvent(event *api.Event) {
	switch {
	case event.Issuer != nil:
		issuer := event.Issuer
		deletes := event.Action == api.IssuerDeletedAction
		if applyItem(s.Version, &s.issuerByID, issuer.ID, &s.issuersByURL, issuer.URL, issuer, deletes) {
			s.issuerIDs = append(s.issuerIDs, issuer.ID)
		}
	case event.Binding != nil:
		binding := event.Binding
		deletes := event.Action == api.BindingDeletedAction
		if applyItem(s.Version, &s.bindingByID, binding.ID, &s.bindingsOf, binding.Workload, binding, deletes) {
			s.bindingIDs = append(s.bindingIDs, binding.ID)
		}
	case event.Action == api.SessionsEndedAction:
		s.sessionEpochs.set(event.Subject, s.Version, event.ID)
		s.heldSessionEnds.set(event.ID, s.Version, true)
		for _, id := range event.Reapplies {
			s.heldSessionEnds.set(id, s.Version, true)
		}
	}
}

// applyItem creates or deletes an issuer or a binding, and updates the index that lists it under
// key. It reports whether it created the item, which it does only for an id that it has never seen.
func applyItem[K comparable, T any](version int64, byID *versions[uuid.UUID, *T], id uuid.UUID, index *versions[K, []*T], key K, item *T, deletes bool) bool {
	live, known := byID.find(id, version)
	listed := slices.Clone(index.get(key, version)) // Older snapshots share the list.
	if deletes {
		byID.set(id, version, nil)
		index.set(key, version, slices.DeleteFunc(listed, func(other *T) bool { return other == live }))
		return false
	}
	if known {
		return false
	}
	byID.set(id, version, item)
	index.set(key, version, append(listed, item))
	return true
}

// identitySubject returns the id of the issuer or binding that an event is about, or "".
func identitySubject(event *api.Event) string {
	switch {
	case event.Issuer != nil:
		return event.Issuer.ID.String()
	case event.Binding != nil:
		return event.Binding.ID.String()
	}
	return ""
}

// identityState reports whether the snapshot has ever had the issuer or binding that an event is
// about, and whether it has deleted it.
func (s *Snapshot) identityState(event *api.Event) (known, deleted bool) {
	if event.Issuer != nil {
		live, known := s.issuerByID.find(event.Issuer.ID, s.Version)
		return known, known && live == nil
	}
	live, known := s.bindingByID.find(event.Binding.ID, s.Version)
	return known, known && live == nil
}

// endsIdentity reports whether an event deletes an issuer or a binding, or ends a person's sessions.
func endsIdentity(event *api.Event) bool {
	return event.Action == api.IssuerDeletedAction || event.Action == api.BindingDeletedAction || event.Action == api.SessionsEndedAction
}

// holdsIdentityEnd reports whether an event for which endsIdentity is true has taken effect. A
// deletion is repeated even if the item was lost with it, so that no stale journal can create it later.
func (s *Snapshot) holdsIdentityEnd(event *api.Event) bool {
	if event.Action == api.SessionsEndedAction {
		return s.heldSessionEnds.get(event.ID, s.Version)
	}
	_, deleted := s.identityState(event)
	return deleted
}

// repeatIdentityEnd adds again an event that a rollback lost, and for which endsIdentity is true.
func (c *change) repeatIdentityEnd(lost *api.Event) {
	c.add(api.Event{
		Action: lost.Action, Subject: lost.Subject, Issuer: lost.Issuer, Binding: lost.Binding,
		Reason: reappliedReason, Reapplies: append([]uuid.UUID{lost.ID}, lost.Reapplies...),
	})
}

// reapplyIdentities treats lost issuers and bindings as reapplyToken treats tokens: a deletion
// always wins. Sessions need nothing, because a restore ends them all.
func (c *change) reapplyIdentities(lost []journal.Entry) {
	for _, group := range groupBy(lost, identitySubject) {
		decisive := group[0].Event
		if i := slices.IndexFunc(group, func(entry journal.Entry) bool { return endsIdentity(entry.Event) }); i >= 0 {
			decisive = group[i].Event
		}
		known, deleted := c.identityState(decisive)
		if !deleted && endsIdentity(decisive) || !known && c.mayGrant(decisive) {
			c.addAgain(api.Event{Action: decisive.Action, Issuer: decisive.Issuer, Binding: decisive.Binding}, decisive, group)
		}
	}
}
