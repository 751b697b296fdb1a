package registry

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// A Revision identifies the event that set a policy. It is zero if there is no such policy.
type Revision struct {
	ID    uuid.UUID
	At    time.Time
	Actor string
}

// PolicyRevision returns the current revision of a policy.
func (s *Snapshot) PolicyRevision(name string) Revision {
	state := s.policies.get(name, s.Version)
	if state.policy == nil {
		return Revision{}
	}
	event := s.eventAt(state.version)
	return Revision{ID: event.ID, At: event.At, Actor: event.Actor}
}

// RevisePolicy sets a policy, or deletes it if definition is nil, but only if its revision is still
// the one with the id seen. Otherwise it returns an errkind.Conflict error, so that nobody undoes a
// change that they have not seen. To create a policy, pass uuid.Nil.
func (r *Registry) RevisePolicy(ctx context.Context, actor Actor, name string, seen uuid.UUID, definition *api.Policy) error {
	if definition != nil {
		if err := checkPolicy(definition); err != nil {
			return err
		}
		if definition.Name != name {
			return errkind.Invalid.Errorf("the name must stay %q: to rename a policy, create another and then delete this one", name)
		}
	}
	return r.change(ctx, actor, func(c *change) error {
		switch current := c.PolicyRevision(name); {
		case current.ID == seen && definition == nil:
			return c.deletePolicy(name)
		case current.ID == seen:
			return c.putPolicy(definition)
		case seen == uuid.Nil:
			return errkind.Conflict.Errorf("a policy named %q exists already, so nothing was changed", name)
		case current.ID == uuid.Nil:
			return errkind.Conflict.Errorf("the policy was deleted after you opened it, so nothing was changed")
		default:
			return errkind.Conflict.Errorf("the policy was changed by %s after you opened it, so nothing was changed", current.Actor)
		}
	})
}
