package console

import (
	"context"
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// Unless the user asks for a full count, a page counts at most impactBudget verdicts for
// at most impactTimeout, so that a busy key can be revoked without a long wait.
const (
	impactBudget  = 20_000
	impactTimeout = 3 * time.Second
)

// An impact summarises the accepted verdicts that relied on a key.
type impact struct {
	*api.Impact
	// Partial means that only the newest verdicts were counted.
	Partial bool
	// Href is the address of the search that lists those verdicts.
	Href string
}

func (v *visit) impact(id receipt.KeyID, budget int64) (i impact, err error) {
	if !v.MayInvestigate() {
		return impact{}, nil
	}
	period := url.Values{}
	for _, name := range filters.Names(filters.Times) {
		if value := strings.TrimSpace(v.Query.Get(name)); value != "" {
			period.Set(name, value)
		}
	}
	period, err = filters.Resolve(period, v.now())
	if err != nil {
		return i, err
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), impactTimeout)
	defer cancel()
	if v.Query.Has("all") {
		ctx = v.r.Context()
		budget = math.MaxInt64
	}
	i.Href = linkWith("/search", period, "key_id", id.String(), "accepted", "true")
	i.Impact, i.Partial, err = v.api.Investigator.LatestImpact(ctx, v.Caller, id, period, budget)
	if err != nil && ctx.Err() != nil {
		err = errkind.Unavailable.Errorf("the database is too busy: reload to try again")
	}
	return i, err
}

func listKeys(v *visit) error {
	keys, err := v.api.FindKeys(v.r.Context(), v.admitted.Snapshot, registry.ListFilterOf(v.Query), v.paging())
	v.PreviousCursor = &keys.PreviousCursor
	return v.renderList("keys", "Keys", keys, err)
}

// keyChanged returns an outcome that leads to a key's page.
func keyChanged(key api.Key, message string) outcome {
	return outcome{Message: message, To: link("/keys/" + key.KeyID.String())}
}

// An ableKey is a key with what it can do now.
type ableKey struct {
	api.Key
	Ability api.KeyAbility
}

// Ability prepares a key for the template "ability".
func (v *visit) Ability(key api.Key) ableKey {
	return ableKey{key, v.admitted.Snapshot.Ability(&key, v.now())}
}

type keyPage struct {
	Key    api.Key
	Impact impact
	// NoImpact says why the impact could not be counted. The page is shown anyway, because a
	// busy database must not delay a revocation.
	NoImpact *api.Problem
	History  *history
	// Confirming is the action that the page asks about, if any.
	Confirming string
}

func showKey(confirming string) func(*visit) error {
	return func(v *visit) error {
		key, err := v.keyInPath()
		if err != nil {
			return err
		}
		page := keyPage{Key: registry.Shown(key, v.now()), Confirming: confirming}
		page.Impact, err = v.impact(key.KeyID, impactBudget)
		if err != nil {
			page.NoImpact = v.problemFor(err)
		}
		page.History, err = v.history("subject", key.KeyID.String())
		if err != nil {
			return err
		}
		return v.render("key", "Key "+key.KeyID.String(), page)
	}
}

func retireKey(v *visit) (outcome, error) {
	before, err := v.keyInPath()
	if err != nil {
		return outcome{}, err
	}
	notAfter, err := v.optionalTime("retire_at")
	if err != nil {
		return outcome{}, err
	}
	shortens := notAfter != nil && before.Status != api.StatusRevoked && (before.NotAfter == nil || notAfter.Before(*before.NotAfter))
	if shortens && notAfter.Before(v.now()) {
		v.Form.Set("retire_at", notAfter.UTC().Format(time.RFC3339Nano)) // An age would move while the user decides.
		err := v.confirm(question{Title: "Retire this key in the past?", Button: "Retire it in the past", Warnings: []string{
			"Everything that key " + before.KeyID.String() + " has signed since " + stamp(*notAfter) + " UTC will be rejected from now on.",
			"This cannot be undone, because a key's window is never widened.",
		}})
		if err != nil {
			return outcome{}, err
		}
	}
	key, err := v.api.Registry.Retire(v.r.Context(), registry.By(v.Caller), before.KeyID, notAfter)
	if err != nil {
		return outcome{}, err
	}
	if before.NotAfter != nil && before.NotAfter.Equal(*key.NotAfter) {
		return outcome{}, nothingChanged("the key's window already ends at " + stamp(*key.NotAfter))
	}
	return keyChanged(key, "Set the end of this key's window to "+stamp(*key.NotAfter)+"."), nil
}

func revokeKey(v *visit) (outcome, error) {
	var id receipt.KeyID
	if err := v.pathID(&id); err != nil {
		return outcome{}, err
	}
	leakedAt, err := v.optionalPastTime("leaked_at")
	if err != nil {
		return outcome{}, err
	}
	before := v.admitted.Snapshot.Key(id)
	key, err := v.api.Registry.Revoke(v.r.Context(), registry.By(v.Caller), id, &api.RevokeKey{Reason: v.field("reason"), LeakedAt: leakedAt})
	switch {
	case err != nil:
		return outcome{}, err
	case before == nil || before.Status != api.StatusRevoked:
		return keyChanged(key, "Revoked key "+id.String()+"."), nil
	case leakedAt == nil || before.LeakedAt != nil && !leakedAt.Before(*before.LeakedAt):
		return outcome{}, nothingChanged("the key was revoked already")
	}
	return keyChanged(key, "Dated the leak to "+stamp(*key.LeakedAt)+"."), nil
}

func (v *visit) keyInPath() (*api.Key, error) {
	var id receipt.KeyID
	if err := v.pathID(&id); err != nil {
		return nil, err
	}
	return v.admitted.Snapshot.NeedKey(id)
}
