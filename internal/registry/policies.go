package registry

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/policy"
)

// A policyState is what the latest event about a policy's name left.
type policyState struct {
	event   uuid.UUID
	version int64
	policy  verify.Policy // nil once deleted
}

// definition returns nil if there is no policy.
func (s policyState) definition() *api.Policy {
	if s.policy == nil {
		return nil
	}
	return s.policy.Definition()
}

// allConsumers stands for every consumer in history.policiesOf. No consumer has an empty name.
const allConsumers = ""

// consumersOf returns the keys under which history.policiesOf lists a policy, which may be nil.
func consumersOf(p *api.Policy) []string {
	switch {
	case p == nil:
		return nil
	case p.AllConsumers:
		return []string{allConsumers}
	}
	return p.Consumers
}

// policySubject returns the name of the policy that an event changes, or "" for another kind of event.
func policySubject(event *api.Event) string {
	if event.Policy == nil && event.Action != api.PolicyDeletedAction {
		return ""
	}
	return event.Subject
}

// policyEvent returns the event that sets a policy, or that deletes it if definition is nil.
func policyEvent(name string, definition *api.Policy) api.Event {
	if definition == nil {
		return api.Event{Action: api.PolicyDeletedAction, Subject: name}
	}
	return api.Event{Action: api.PolicySetAction, Subject: name, Policy: definition}
}

func (s *Snapshot) applyPolicyEvent(event *api.Event) {
	name := policySubject(event)
	if name == "" {
		return
	}
	before := s.policies.get(name, s.Version)
	after := policyState{event: event.ID, version: s.Version}
	if event.Policy != nil {
		after.policy = policy.New(*event.Policy)
	}
	if s.policies.set(name, s.Version, after) {
		s.policyNames = append(s.policyNames, name)
	}
	// Older snapshots share these lists, so each change makes new ones.
	for _, consumer := range consumersOf(before.definition()) {
		list := slices.Clone(s.policiesOf.get(consumer, s.Version))
		s.policiesOf.set(consumer, s.Version, slices.DeleteFunc(list, func(p verify.Policy) bool { return p == before.policy }))
	}
	for _, consumer := range consumersOf(event.Policy) {
		s.policiesOf.set(consumer, s.Version, verify.SortedPolicies(s.policiesOf.get(consumer, s.Version), []verify.Policy{after.policy}))
	}
	s.heldPolicyEvents.set(event.ID, s.Version, true)
	for _, id := range event.Reapplies {
		s.heldPolicyEvents.set(id, s.Version, true)
	}
}

// PoliciesFor returns the policies that apply to a consumer, in order of name. Its cost does not
// depend on other consumers' policies. The caller must not change the slice.
func (s *Snapshot) PoliciesFor(consumer string) []verify.Policy {
	common := s.policiesOf.get(allConsumers, s.Version)
	if consumer == allConsumers {
		return common
	}
	own := s.policiesOf.get(consumer, s.Version)
	switch {
	case len(common) == 0:
		return own
	case len(own) == 0:
		return common
	}
	return verify.SortedPolicies(common, own)
}

// policy returns the policy with this name, or nil.
func (s *Snapshot) policy(name string) *api.Policy {
	return s.policies.get(name, s.Version).definition()
}

// NeedPolicy returns a policy, or an errkind.NotFound error. The caller must not change it.
func (s *Snapshot) NeedPolicy(name string) (*api.Policy, error) {
	found := s.policy(name)
	if found == nil {
		return nil, errkind.NotFound.Errorf("there is no policy %.100q", name)
	}
	return found, nil
}

// Policies lists the policies.
func (s *Snapshot) Policies(paging Paging) (api.Page[api.Policy], error) {
	return page(s.policyNames, paging, s.policy)
}

// PutPolicy creates a policy or replaces it whole, and reports whether it is new. It records no
// event if the policy is unchanged.
func (r *Registry) PutPolicy(ctx context.Context, actor Actor, definition *api.Policy) (created bool, err error) {
	if err := checkPolicy(definition); err != nil {
		return false, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		created = c.policy(definition.Name) == nil
		return c.putPolicy(definition)
	})
	return created, err
}

func checkPolicy(definition *api.Policy) error {
	if _, err := policy.Compile(*definition); err != nil {
		return errkind.Invalid.Errorf("%v", err)
	}
	return nil
}

func (c *change) putPolicy(definition *api.Policy) error {
	if before := c.policy(definition.Name); before != nil && before.Equal(definition) {
		return nil
	}
	if err := c.checkRoomFor(definition); err != nil {
		return err
	}
	c.add(policyEvent(definition.Name, definition))
	return nil
}

// checkRoomFor bounds the work of a verdict, and the failures that it can list. A restore may
// exceed the bound, so a policy that a consumer has already can always be changed.
func (s *Snapshot) checkRoomFor(definition *api.Policy) error {
	sameName := func(p verify.Policy) bool { return p.Definition().Name == definition.Name }
	for _, consumer := range consumersOf(definition) {
		list := s.policiesOf.get(consumer, s.Version)
		switch {
		case len(list) < api.MaxPoliciesPerConsumer || slices.ContainsFunc(list, sameName):
		case consumer == allConsumers:
			return errkind.Conflict.Errorf("%d policies apply to all consumers, which is the limit: combine or delete some", len(list))
		default:
			return errkind.Conflict.Errorf("%d policies name the consumer %q, which is the limit: combine or delete some", len(list), consumer)
		}
	}
	return nil
}

// DeletePolicy deletes a policy, or returns an errkind.NotFound error.
func (r *Registry) DeletePolicy(ctx context.Context, actor Actor, name string) error {
	return r.change(ctx, actor, func(c *change) error { return c.deletePolicy(name) })
}

func (c *change) deletePolicy(name string) error {
	if _, err := c.NeedPolicy(name); err != nil {
		return err
	}
	c.add(policyEvent(name, nil))
	return nil
}
