package registry

import (
	"cmp"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry/journal"
	"github.com/verifierd/verifierd/receipt"
)

// Journals may come from several replicas, and from histories that earlier
// restores split. So their events are not replayed in order. Instead, all that
// they say of one key, token, deployer or policy is merged with what the database
// says, and wherever they disagree the stricter state wins.

// reapply adds the events that bring the registry up to date with a journal's entries, which are oldest first.
func (c *change) reapply(entries []journal.Entry) {
	lost := c.lostEvents(entries)
	c.reapplyWebhooks(lost) // first, so that they hear of the revocations that follow
	for _, group := range groupBy(lost, keySubject) {
		c.reapplyKey(group)
	}
	c.distrustSuccessors()
	superseded := supersededBy(lost)
	for _, group := range groupBy(lost, settingsSubject) {
		c.reapplySettings(group, superseded)
	}
	for _, group := range groupBy(lost, tokenSubject) {
		c.reapplyToken(group)
	}
	c.reapplyIdentities(lost)
	c.reapplyPolicies(lost)
}

// supersededBy returns the ids of the events that the entries' events were made in place of.
func supersededBy(entries []journal.Entry) map[uuid.UUID]bool {
	superseded := map[uuid.UUID]bool{}
	for _, entry := range entries {
		superseded[entry.Replaces] = true
		for _, id := range entry.Event.Reapplies {
			superseded[id] = true
		}
	}
	return superseded
}

// lostEvents returns the entries whose events the registry neither holds nor has applied before.
func (s *Snapshot) lostEvents(entries []journal.Entry) (lost []journal.Entry) {
	held := map[uuid.UUID]bool{}
	for _, at := range s.events {
		event := s.event(at)
		held[event.ID] = true
		for _, id := range event.Reapplies {
			held[id] = true
		}
	}
	for _, entry := range entries {
		if entry.Event != nil && !held[entry.Event.ID] {
			lost = append(lost, entry)
		}
	}
	return lost
}

// groupBy gathers the entries about each subject, in order. It leaves out those whose subject is empty.
func groupBy(entries []journal.Entry, subjectOf func(*api.Event) string) (groups [][]journal.Entry) {
	indexes := map[string]int{}
	for _, entry := range entries {
		subject := subjectOf(entry.Event)
		if subject == "" {
			continue
		}
		if _, seen := indexes[subject]; !seen {
			indexes[subject] = len(groups)
			groups = append(groups, nil)
		}
		groups[indexes[subject]] = append(groups[indexes[subject]], entry)
	}
	return groups
}

func keySubject(event *api.Event) string {
	if event.Key == nil && event.Action != api.KeyBarredAction {
		return ""
	}
	return event.Subject
}

// keyIDIn returns the subject of an event about a key.
func keyIDIn(event *api.Event) (id receipt.KeyID) {
	mustConvert(id.UnmarshalText([]byte(event.Subject)))
	return id
}

func settingsSubject(event *api.Event) string {
	if event.Deployer == nil {
		return ""
	}
	return event.Deployer.Name
}

func tokenSubject(event *api.Event) string {
	if event.Token == nil {
		return ""
	}
	return event.Token.ID.String()
}

// addAgain adds one event in place of a group of lost ones. Its reason names the actor and time of
// the decisive event, which is the one that determined the result.
func (c *change) addAgain(event api.Event, decisive *api.Event, group []journal.Entry) *Record {
	event.Subject = decisive.Subject
	event.Reason = decisive.Reason
	if len(decisive.Reapplies) == 0 { // otherwise its reason says this already
		event.Reason = fmt.Sprintf("from a journal, by %s at %s", decisive.Actor, decisive.At.UTC().Format(time.RFC3339))
		if decisive.Reason != "" {
			event.Reason += ": " + decisive.Reason
		}
	}
	for _, entry := range group {
		event.Reapplies = append(append(event.Reapplies, entry.Event.ID), entry.Event.Reapplies...)
	}
	return c.add(event)
}

// reapplyKey revokes or bars a key if any lost event did. Otherwise it pins the key if necessary,
// with the narrowest scope and window that it had anywhere. If two histories pinned it in ways
// that contradict each other, it is revoked. A suspension or a mark for review in any lost event
// holds, so an admin must repeat a lost approval.
func (c *change) reapplyKey(group []journal.Entry) {
	id := keyIDIn(group[0].Event)
	if c.isBarred(id) {
		return
	}
	if c.isRevoked(id) {
		c.reapplyLeaks(c.Key(id), group)
		return
	}
	key := c.Key(id)
	var decisive *api.Event
	for _, entry := range group {
		event := entry.Event
		if key == nil && event.Key != nil {
			key = event.Key
			decisive = event
		}
		switch {
		case key == nil:
			c.addAgain(api.Event{Action: api.KeyBarredAction}, event, group)
			return
		case event.Key == nil || event.Key.Status == api.StatusRevoked:
			revoked := revokedAsIn(key, event)
			c.addAgain(api.Event{Action: api.KeyRevokedAction, Key: revoked, Statement: event.Statement}, event, group)
			c.reapplyLeaks(revoked, group)
			return
		case contradict(key, event.Key):
			const reason = "it was pinned for different deployers or scopes before and after a restore"
			c.addAgain(api.Event{Action: api.KeyRevokedAction, Key: revokedKey(key, c.now, reason)}, event, group).Reason = reason
			return
		}
		if narrowed := narrow(key, event.Key); narrowed != *key {
			key = &narrowed
			decisive = event
		}
	}
	switch {
	case decisive == nil:
	case key.Status == api.StatusSuspended:
		c.addAgain(api.Event{Action: api.KeySuspendedAction, Key: key}, decisive, group)
	case decisive.Action == api.KeyMarkedAction:
		c.addAgain(api.Event{Action: api.KeyMarkedAction, Key: key}, decisive, group)
	case key.Status == api.StatusRetired:
		c.addAgain(api.Event{Action: api.KeyRetiredAction, Key: key, Endorsement: decisive.Endorsement}, decisive, group)
	default:
		c.addAgain(api.Event{Action: api.KeyPinnedAction, Key: key, Endorsement: decisive.Endorsement}, decisive, group)
	}
}

// revokedAsIn returns a key as a lost event revoked or barred it.
func revokedAsIn(key *api.Key, event *api.Event) *api.Key {
	revoked := revokedKey(key, event.At, event.Reason)
	if lost := event.Key; lost != nil {
		revoked.RevokedAt = lost.RevokedAt
		revoked.RevocationReason = lost.RevocationReason
		revoked.LeakedAt = lost.LeakedAt
		revoked.SelfRevoked = lost.SelfRevoked
	}
	return revoked
}

// reapplyLeaks repeats the lost revocations of a revoked key that suspend or recall more.
func (c *change) reapplyLeaks(revoked *api.Key, group []journal.Entry) {
	for _, entry := range group {
		lost := entry.Event.Key
		if lost != nil && lost.Status == api.StatusRevoked && !hasEffectsOf(revoked, lost) && !c.holdsRevocation(lost) {
			revoked = revokedAsIn(revoked, entry.Event)
			c.addAgain(api.Event{Action: api.KeyRevokedAction, Key: revoked}, entry.Event, []journal.Entry{entry})
		}
	}
}

// contradict reports whether two pins of one key id allow nothing in common.
func contradict(a, b *api.Key) bool {
	differ := func(x, y *string) bool { return x != nil && y != nil && *x != *y }
	return a.PublicKey != b.PublicKey || a.Deployer != b.Deployer || differ(a.SystemID, b.SystemID) || differ(a.TenantID, b.TenantID)
}

// narrow returns key, limited to the scope and window that other allows as well.
// The result equals *key if other adds no limit.
func narrow(key, other *api.Key) api.Key {
	narrowed := *key
	narrowed.SystemID = cmp.Or(key.SystemID, other.SystemID)
	narrowed.TenantID = cmp.Or(key.TenantID, other.TenantID)
	if other.NotBefore != nil && (key.NotBefore == nil || other.NotBefore.After(*key.NotBefore)) {
		narrowed.NotBefore = other.NotBefore
	}
	if other.NotAfter != nil && (key.NotAfter == nil || other.NotAfter.Before(*key.NotAfter)) {
		narrowed.Status = retiredStatus(key)
		narrowed.NotAfter = other.NotAfter
	}
	if other.Status == api.StatusSuspended {
		narrowed.Status = api.StatusSuspended
	}
	narrowed.NeedsReview = key.NeedsReview || other.NeedsReview
	narrowed.ReplacedBy = cmp.Or(key.ReplacedBy, other.ReplacedBy)
	return narrowed
}

// mayGrant reports whether a lost event may give access. One from before the last confirmed
// restore may not: an admin who has since tried to undo it found nothing to undo, and left no event.
func (s *Snapshot) mayGrant(lost *api.Event) bool { return lost.At.After(s.restores.confirmedAt) }

// reapplySettings gives a deployer the strictest of the settings that no later event replaced. It
// orders events by what each one replaced and not by time, because replicas' clocks differ.
func (c *change) reapplySettings(group []journal.Entry, superseded map[uuid.UUID]bool) {
	name := group[0].Event.Deployer.Name
	var settings api.Deployer
	tighten := func(other api.Deployer) { settings = strictest(settings, other) }
	var decisive *api.Event
	for _, entry := range group {
		if superseded[entry.Event.ID] {
			continue
		}
		if decisive == nil {
			settings = *entry.Event.Deployer
		}
		decisive = entry.Event
		tighten(*decisive.Deployer)
		if !c.mayGrant(decisive) {
			tighten(c.Deployer(name))
		}
	}
	if decisive == nil {
		return
	}
	if current, set := c.settingsEvents.find(name, c.Version); set && !superseded[current] {
		tighten(c.Deployer(name))
	}
	// The event is added even if the settings are unchanged, so that the lost events cannot
	// outweigh a later change.
	c.addAgain(api.Event{Action: api.DeployerChangedAction, Deployer: &settings}, decisive, group)
}

// reapplyToken deletes a token if any event did. It records that even for a
// token that the registry never had, so that no staler journal can create it later.
func (c *change) reapplyToken(group []journal.Entry) {
	first := group[0]
	live, known := c.tokens.find(first.Event.Token.ID, c.Version)
	if known && live == nil {
		return
	}
	for _, entry := range group {
		if entry.Event.Action == api.TokenDeletedAction {
			c.addAgain(api.Event{Action: api.TokenDeletedAction, Token: entry.Event.Token}, entry.Event, group)
			return
		}
	}
	if !known && c.mayGrant(first.Event) {
		c.addAgain(api.Event{Action: api.TokenCreatedAction, Token: first.Event.Token}, first.Event, group).TokenSHA256 = first.TokenSHA256
	}
}
