package registry

import (
	"hash/maphash"
	"net/url"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// An EventFilter selects the events that match all of its fields. A zero field matches any event.
type EventFilter struct {
	// An event must have Since ≤ at < Until.
	Since, Until time.Time
	Action       api.Action
	Actor        string
	Subject      string
	// Deployer selects the events about a deployer's settings and keys.
	Deployer string
}

// ParseEventFilter reads the parameters that filters.Events lists, and ignores any others.
func ParseEventFilter(query url.Values) (EventFilter, error) {
	filter := EventFilter{
		Action: api.Action(query.Get("action")), Actor: query.Get("actor"), Subject: query.Get("subject"), Deployer: query.Get("deployer"),
	}
	if filter.Action != "" && !slices.Contains(api.Actions(), filter.Action) {
		return filter, errkind.Invalid.Errorf("action must be one of %s", api.Actions())
	}
	for name, into := range map[string]*time.Time{"since": &filter.Since, "until": &filter.Until} {
		if query.Get(name) == "" {
			continue
		}
		parsed, err := receipt.ParseTime(query.Get(name))
		if err != nil {
			return filter, errkind.Invalid.Errorf("%s %v", name, err)
		}
		*into = parsed
	}
	return filter, nil
}

// terms returns the filter's texts, in the order of termsOf.
func (f *EventFilter) terms() eventTerms {
	return eventTerms{string(f.Action), f.Actor, f.Subject, f.Deployer}
}

// eventTerms are the texts that an event can be found by.
type eventTerms [4]string

func termsOf(event *api.Event) eventTerms {
	return eventTerms{string(event.Action), event.Actor, event.Subject, event.DeployerName()}
}

var termSeed = maphash.MakeSeed()

func (t eventTerms) hashes() (hashes [len(eventTerms{})]uint64) {
	for i, term := range t {
		hashes[i] = maphash.String(termSeed, term)
	}
	return hashes
}

// An eventSummary lets a search pass over an event without decoding it. It holds no pointers, so
// the garbage collector does not scan it.
type eventSummary struct {
	id       uuid.UUID
	version  int64
	atMicros int64
	hashes   [len(eventTerms{})]uint64
}

func summarize(event *api.Event) eventSummary {
	return eventSummary{id: event.ID, version: event.Version, atMicros: event.At.UnixMicro(), hashes: termsOf(event).hashes()}
}

// matcher returns a function that gives the event for a summary, or nil if the event does not
// match the filter or the role may not see it.
func (s *Snapshot) matcher(role api.Role, filter EventFilter) func(eventSummary) *api.Event {
	terms := filter.terms()
	hashes := terms.hashes()
	return func(summary eventSummary) *api.Event {
		at := time.UnixMicro(summary.atMicros)
		if at.Before(filter.Since) || !filter.Until.IsZero() && !at.Before(filter.Until) {
			return nil
		}
		for i, term := range terms {
			if term != "" && hashes[i] != summary.hashes[i] {
				return nil
			}
		}
		event := s.eventAt(summary.version)
		for i, actual := range termsOf(event) {
			if terms[i] != "" && terms[i] != actual { // The hashes collided.
				return nil
			}
		}
		if role != api.RoleAdmin && isForAdmins(event) {
			return nil
		}
		return event
	}
}

// isForAdmins reports whether an event is about credentials or webhooks.
func isForAdmins(event *api.Event) bool {
	return event.Token != nil || event.Webhook != nil || event.Issuer != nil || event.Binding != nil || event.Action == api.SessionsEndedAction
}

// Events lists the matching events that a role may see, newest first.
func (s *Snapshot) Events(role api.Role, filter EventFilter, paging Paging) (api.Page[api.Event], error) {
	return page(s.summaries, paging, s.matcher(role, filter))
}

// EventsOldestFirst is like Events, in the opposite order. Its cursor is an event's id, because a
// version can belong to another event after a restore. It returns an errkind.Conflict error if the
// registry has no event with that id.
func (s *Snapshot) EventsOldestFirst(role api.Role, filter EventFilter, paging Paging) (api.Page[api.Event], error) {
	var result api.Page[api.Event]
	var seen int64
	if paging.Cursor != "" {
		after, err := uuid.Parse(paging.Cursor)
		if err != nil {
			return result, errkind.Invalid.Errorf("with order=oldest, after and cursor must be an event's id")
		}
		seen = s.versionOf(after)
		if seen == 0 {
			return result, errkind.Conflict.Errorf("there is no event %s: if a restore has lost it, list the events again from the start, and skip the ids that you have", after)
		}
	}
	match := s.matcher(role, filter)
	for _, summary := range s.summaries[seen:] {
		event := match(summary)
		if event == nil {
			continue
		}
		if len(result.Items) == paging.Limit {
			result.NextCursor = new(result.Items[len(result.Items)-1].ID.String())
			break
		}
		result.Items = append(result.Items, *event)
	}
	return result, nil
}

// versionOf returns the version of the event with this id, or 0 if there is none.
func (s *Snapshot) versionOf(id uuid.UUID) int64 {
	for _, summary := range slices.Backward(s.summaries) {
		if summary.id == id {
			return summary.version
		}
	}
	return 0
}

// logChange writes a line for each event of a committed change.
func (r *Registry) logChange(c *change) {
	for _, record := range c.records {
		attributes := []any{"action", record.Action, "subject", record.Subject, "actor", record.Actor}
		if deployer := record.DeployerName(); deployer != "" {
			attributes = append(attributes, "deployer", deployer)
		}
		if record.Reason != "" {
			attributes = append(attributes, "reason", record.Reason)
		}
		r.log.Info("registry changed", append(attributes, "event_id", record.ID)...)
	}
}
