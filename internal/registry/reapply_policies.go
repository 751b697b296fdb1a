package registry

import (
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry/journal"
)

// Two versions of a policy cannot be compared for strictness, as two deployers' settings can. But
// every policy must hold, so when histories disagree, keeping each enforced version is at least as
// strict as any of them. One keeps the name, and the others are copied under new names.

func isEnforced(p *api.Policy) bool { return p != nil && p.Mode == api.PolicyEnforce }

// reapplyPolicies merges the lost events about policies into the registry.
func (c *change) reapplyPolicies(lost []journal.Entry) {
	superseded := supersededBy(lost)
	for _, group := range groupBy(lost, policySubject) {
		c.reapplyPolicy(group, superseded)
	}
}

// reapplyPolicy merges the lost events about one policy. An enforced version gives way only to
// an event that was made in its place.
func (c *change) reapplyPolicy(group []journal.Entry, superseded map[uuid.UUID]bool) {
	var candidates []*api.Event // in order of their claim to the name
	for _, entry := range slices.Backward(group) {
		if !superseded[entry.Event.ID] {
			candidates = append(candidates, entry.Event)
		}
	}
	if len(candidates) == 0 {
		return
	}
	newest := candidates[0]
	name := newest.Subject
	current, exists := c.policies.find(name, c.Version)
	tooOld := slices.ContainsFunc(candidates, func(lost *api.Event) bool { return !c.mayGrant(lost) })
	if exists && (!superseded[current.event] || tooOld) {
		candidates = slices.Insert(candidates, 0, &api.Event{ID: current.event, Policy: current.definition()})
	}
	enforced := distinctEnforced(candidates)
	winner := candidates[0]
	if len(enforced) > 0 {
		winner = enforced[0]
	}
	// The event is added even if the policy is unchanged, so that the lost events cannot outweigh
	// a later change.
	if winner.ID == current.event {
		c.addAgain(policyEvent(name, winner.Policy), newest, group).Reason = "kept, although a lost event had also changed it"
	} else {
		c.addAgain(policyEvent(name, winner.Policy), winner, group)
	}
	for _, rival := range enforced {
		if rival != winner {
			c.addRecoveredCopy(rival)
		}
	}
}

// distinctEnforced returns the events that set an enforced policy, without those that repeat one.
func distinctEnforced(events []*api.Event) (enforced []*api.Event) {
	for _, event := range events {
		repeats := func(earlier *api.Event) bool { return earlier.Policy.Equal(event.Policy) }
		if isEnforced(event.Policy) && !slices.ContainsFunc(enforced, repeats) {
			enforced = append(enforced, event)
		}
	}
	return enforced
}

// addRecoveredCopy sets a lost version of a policy under a name that comes from its event's id.
func (c *change) addRecoveredCopy(lost *api.Event) {
	name := lost.Policy.Name
	suffix := ".recovered-" + lost.ID.String()[:8]
	recovered := *lost.Policy
	recovered.Name = name[:min(len(name), api.MaxPolicyNameBytes-len(suffix))] + suffix
	c.add(policyEvent(recovered.Name, &recovered)).Reason = fmt.Sprintf(
		"a lost version of policy %q that conflicts with another: both are enforced until an admin deletes one", name)
}

// policyEntries returns the snapshot's events about policies, as a journal would hold them.
func (s *Snapshot) policyEntries() (entries []journal.Entry) {
	if len(s.policyNames) == 0 {
		return nil
	}
	for _, at := range s.events {
		if event := s.event(at); policySubject(event) != "" {
			entries = append(entries, journal.Entry{Event: event, Replaces: s.replacedEvent(event)})
		}
	}
	return entries
}

// lostEnforcement returns those of the entries that the snapshot lacks, for each policy that they
// leave enforced. A rollback repeats only restrictions, so a lost deletion or a lost change to
// monitor mode stays lost.
func (s *Snapshot) lostEnforcement(entries []journal.Entry) (lost []journal.Entry) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry journal.Entry) bool {
		return s.heldPolicyEvents.get(entry.Event.ID, s.Version)
	})
	superseded := supersededBy(entries)
	enforces := func(entry journal.Entry) bool { return isEnforced(entry.Event.Policy) && !superseded[entry.Event.ID] }
	for _, group := range groupBy(entries, policySubject) {
		if slices.ContainsFunc(group, enforces) {
			lost = append(lost, group...)
		}
	}
	return lost
}
