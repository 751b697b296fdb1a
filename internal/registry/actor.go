package registry

import (
	"context"
	"net/http"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
)

// ErrUnauthorized is the problem for a token that is missing, unknown, deleted or expired.
var ErrUnauthorized = api.Problemf(http.StatusUnauthorized, "send a valid token as Authorization: Bearer <token>; this one is missing, unknown, deleted or expired")

// An Actor is whoever asks for a change. The zero value is the service itself.
type Actor struct{ token *api.Token }

// Service is the actor of the changes that no token asked for.
var Service = Actor{}

// By returns the actor who holds a token. The token was checked when the
// request arrived, and is checked again in the transaction that makes the change.
func By(token *api.Token) Actor { return Actor{new(*token)} }

func (a Actor) name() string {
	if a.token == nil {
		return "verifierd"
	}
	return a.token.Name
}

// authorize fails if the actor's token has been deleted or has expired.
func (a Actor) authorize(snapshot *Snapshot, now time.Time) error {
	if a.token != nil && snapshot.Token(a.token.ID, now) == nil {
		return ErrUnauthorized
	}
	return nil
}

// Act runs a change that is no registry event, such as a consumer's erasure, in
// a transaction that commits only while the actor's token is valid. Deleting the
// token waits for that transaction.
func (r *Registry) Act(ctx context.Context, actor Actor, act func(*postgres.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	defer r.Guard.FlushHighWater()
	return r.Guard.Transact(ctx, r.pool, func(tx *postgres.Tx, continuous *continuity.Check) error {
		snapshot, err := r.Hold(tx)(ctx)
		if err != nil {
			return err
		}
		if err := actor.authorize(snapshot, time.Now()); err != nil {
			return err
		}
		continuous.Mark()
		return act(tx)
	})
}
