package registry

import (
	"cmp"
	"context"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// SessionEpoch returns the id of the event that last ended a person's sessions, or uuid.Nil. A
// session is valid only while this is what it was at sign-in, so no clock decides which sessions
// an event ends. It ignores case, which an admin who types an address could not know.
func (s *Snapshot) SessionEpoch(name string) uuid.UUID {
	return s.sessionEpochs.get(strings.ToLower(name), s.Version)
}

// SessionsEndedAfter reports whether an event later than a version ended a person's sessions.
func (s *Snapshot) SessionsEndedAfter(name string, version int64) bool {
	return s.sessionEpochs.get(strings.ToLower(name), min(version, s.Version)) != s.SessionEpoch(name)
}

// EndSessions ends all the console sessions of someone who uses single sign-on, with effect on
// every replica. They can sign in again if their provider lets them.
func (r *Registry) EndSessions(ctx context.Context, actor Actor, request *api.EndSessions) error {
	if err := cmp.Or(checkName("name", &request.Name), checkReason(request.Reason)); err != nil {
		return err
	}
	if !strings.HasPrefix(request.Name, api.PersonPrefix) {
		return errkind.Invalid.Errorf("name must be a person's, such as %salice@example.com: to end a token's sessions, delete the token", api.PersonPrefix)
	}
	return r.change(ctx, actor, func(c *change) error {
		c.add(api.Event{Action: api.SessionsEndedAction, Subject: strings.ToLower(request.Name), Reason: request.Reason})
		return nil
	})
}
