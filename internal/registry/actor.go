package registry

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
)

// An Actor is whoever asks for a change. The zero value is the service itself.
type Actor struct {
	principal *auth.Principal
	// label names an actor whose authority is a signature, and not a token.
	label string
}

// Service is the actor of the changes that no token asked for.
var Service = Actor{}

// The actors of a deployer's own changes. Unlike Service, they can only take access away while
// verdicts are stopped.
var (
	keyHolder   = Actor{label: "key holder"}
	keySetActor = Actor{label: "key set"}
)

// By returns a caller as an actor. Its credential was checked when the
// request arrived, and is checked again in the transaction that makes the change.
func By(caller *auth.Principal) Actor { return Actor{principal: new(*caller)} }

func (a Actor) name() string {
	if a.principal == nil {
		return cmp.Or(a.label, "verifierd")
	}
	return a.principal.Name
}

// checkCallerName validates the name of a new token or binding. Events give only their actor's name,
// so it must not be one that a person, the service or a deployer acts under.
func checkCallerName(name string) error {
	if strings.HasPrefix(strings.ToLower(name), api.PersonPrefix) {
		return errkind.Invalid.Errorf("name must not start with %q, which is for people who use single sign-on", api.PersonPrefix)
	}
	if slices.Contains([]string{Service.name(), keyHolder.name(), keySetActor.name()}, name) {
		return errkind.Invalid.Errorf("name must not be %q, which events give as the actor of changes that no caller made", name)
	}
	return checkName("name", &name)
}

// authorize fails if the actor's credential has ended or expired.
func (a Actor) authorize(snapshot *Snapshot, now time.Time) error {
	if a.principal != nil && !snapshot.Authorizes(a.principal, now) {
		return auth.ErrUnauthenticated
	}
	return nil
}

// mayMake fails if the actor is a registrar, and the change is about anything but keys. Routes
// check roles too, but a list of keys to apply can also hold deployers' settings.
func (a Actor) mayMake(c *change) error {
	if a.principal == nil || a.principal.Role != api.RoleRegistrar {
		return nil
	}
	for _, record := range c.records {
		if keySubject(&record.Event) == "" {
			return errkind.Forbidden.Errorf("a registrar may change only keys, and this request needs the event %s for %q", record.Action, record.Subject)
		}
	}
	return nil
}

// Act runs a change that is not a registry event, such as a consumer's erasure of content. Its
// transaction commits only while the actor's token is valid, and a deletion of that token waits
// for it. Act returns auth.ErrUnauthenticated if the token is no longer valid.
func (r *Registry) Act(ctx context.Context, actor Actor, act func(*postgres.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	defer r.Guard.FlushHighWater()
	return r.Guard.Transact(ctx, r.pool, func(tx *postgres.Tx, check *continuity.Check) error {
		snapshot, err := r.Hold(tx)(ctx)
		if err != nil {
			return err
		}
		if err := actor.authorize(snapshot, time.Now()); err != nil {
			return err
		}
		check.Mark()
		return act(tx)
	})
}
