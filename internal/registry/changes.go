package registry

import (
	"bytes"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
)

// AddChanges sets Changes in each event that altered a key, a deployer's settings or a policy.
func (s *Snapshot) AddChanges(events []api.Event) {
	for i := range events {
		event := &events[i]
		before := s.At(event.Version - 1)
		switch {
		case event.Key != nil:
			if at, pinned := s.keys.find(event.Key.KeyID, before.Version); pinned {
				event.Changes = differences(s.event(at).Key, event.Key)
			}
		case event.Deployer != nil:
			event.Changes = differences(before.Deployer(event.Deployer.Name), event.Deployer)
		case event.Policy != nil && before.policy(event.Subject) != nil:
			event.Changes = differences(before.policy(event.Subject), event.Policy)
		}
	}
}

// differences compares the JSON members of two values.
func differences(before, after any) (changes []api.FieldChange) {
	old, current := membersOf(before), membersOf(after)
	names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(current))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !bytes.Equal(old[name], current[name]) {
			changes = append(changes, api.FieldChange{Field: name, Before: old[name], After: current[name]})
		}
	}
	return changes
}

func membersOf(value any) (members map[string]jsontext.Value) {
	encoded, err := json.Marshal(value, json.Deterministic(true))
	mustConvert(err)
	mustConvert(json.Unmarshal(encoded, &members))
	maps.DeleteFunc(members, func(_ string, member jsontext.Value) bool { return member.Kind() == 'n' })
	return members
}

// FindEvents is like Events, but adds their changes and a cursor for the previous page.
func (s *Snapshot) FindEvents(role api.Role, filter EventFilter, paging Paging) (found Found[api.Event], err error) {
	found.Page, err = s.Events(role, filter, paging)
	s.AddChanges(found.Items)
	if err != nil || paging.Cursor == "" {
		return found, err
	}
	start, err := parseCursor(paging.Cursor, len(s.summaries))
	if err != nil {
		return found, err
	}
	match, newer := s.matcher(role, filter), []int{}
	for i := start; i < len(s.summaries) && len(newer) <= paging.Limit; i++ {
		if match(s.summaries[i]) != nil {
			newer = append(newer, i+1)
		}
	}
	if len(newer) > paging.Limit {
		found.PreviousCursor = strconv.Itoa(newer[paging.Limit-1])
	}
	return found, nil
}

// Actions returns the actions of the events that a role may see, sorted and without repeats.
func (s *Snapshot) Actions(role api.Role) (actions []api.Action) {
	match, seen := s.matcher(role, EventFilter{}), map[uint64]bool{}
	for _, summary := range s.summaries {
		if hash := summary.hashes[0]; !seen[hash] {
			seen[hash] = true
			if event := match(summary); event != nil {
				actions = append(actions, event.Action)
			}
		}
	}
	slices.Sort(actions)
	return actions
}
