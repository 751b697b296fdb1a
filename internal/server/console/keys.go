package console

import (
	"context"
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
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
	keys, err := v.api.FindKeys(v.r.Context(), v.Caller, v.admitted.Snapshot, registry.ListFilterOf(v.Query), v.paging())
	v.PreviousCursor = &keys.PreviousCursor
	return v.renderList("keys", "Keys", keys, err)
}

func pinKey(v *visit) (err error) {
	request := &api.PinKey{Deployer: v.field("deployer"), SystemID: v.optional("system_id"), TenantID: v.optional("tenant_id")}
	request.PublicKey, err = jsontext.AppendQuote(nil, v.field("public_key"))
	if err != nil {
		return badRequest("public_key must be text")
	}
	request.NotBefore, err = v.optionalTime("not_before")
	if err != nil {
		return err
	}
	request.NotAfter, err = v.optionalTime("not_after")
	if err != nil {
		return err
	}
	if id := v.field("key_id"); id != "" {
		request.KeyID = new(receipt.KeyID)
		if request.KeyID.UnmarshalText([]byte(id)) != nil {
			// Neither is echoed, because the id may be a private key in the wrong field, and cannot vouch for the key.
			v.Form.Del("key_id")
			v.Form.Del("public_key")
			return badRequest("key_id must be 16 hex digits")
		}
	}
	key, created, err := v.api.Registry.Pin(v.r.Context(), registry.By(v.Caller), request)
	if err == nil && !created {
		return nothingChanged("key " + key.KeyID.String() + " is pinned already")
	}
	return v.thenShowKey(key, err)
}

// TypedPublicKey returns the public key of a refused form, to be shown again. It returns "" if the
// text is not the public key that the form names, because it may then be a private key.
func (v *visit) TypedPublicKey() string {
	key, err := pubkey.Parse(v.field("public_key"))
	if id := v.field("key_id"); err != nil || id != "" && !strings.EqualFold(id, receipt.KeyIDOf(key[:]).String()) {
		return ""
	}
	return v.Form.Get("public_key")
}

func (v *visit) thenShowKey(key api.Key, err error) error {
	if err != nil {
		return err
	}
	return v.redirect(link("/keys/" + key.KeyID.String()))
}

type keyPage struct {
	Key       api.Key
	Suspended bool
	Impact    impact
	// NoImpact says why the impact could not be counted. The page is shown anyway, because a
	// busy database must not delay a revocation.
	NoImpact *api.Problem
	History  *history
	// Confirming is the action that the page asks about, if any.
	Confirming string
}

func showKey(confirming string) func(*visit) error {
	return func(v *visit) error {
		var id receipt.KeyID
		if err := v.pathID(&id); err != nil {
			return err
		}
		key, err := v.admitted.Snapshot.NeedKey(id)
		if err != nil {
			return err
		}
		page := keyPage{Key: registry.Shown(key, v.now()), Suspended: v.admitted.Snapshot.Deployer(key.Deployer).Suspended, Confirming: confirming}
		page.Impact, err = v.impact(id, impactBudget)
		if err != nil {
			page.NoImpact = v.problemFor(err)
		}
		page.History, err = v.history("subject", id.String())
		if err != nil {
			return err
		}
		return v.render("key", "Key "+id.String(), page)
	}
}

func retireKey(v *visit) error {
	var id receipt.KeyID
	if err := v.pathID(&id); err != nil {
		return err
	}
	notAfter, err := v.optionalTime("not_after")
	if err != nil {
		return err
	}
	before := v.admitted.Snapshot.Key(id)
	key, err := v.api.Registry.Retire(v.r.Context(), registry.By(v.Caller), id, notAfter)
	if err == nil && before != nil && before.NotAfter != nil && before.NotAfter.Equal(*key.NotAfter) {
		return nothingChanged("the key's window already ends at " + key.NotAfter.UTC().Format(time.RFC3339))
	}
	return v.thenShowKey(key, err)
}

func revokeKey(v *visit) error {
	var id receipt.KeyID
	if err := v.pathID(&id); err != nil {
		return err
	}
	leakedAt, err := v.optionalTime("leaked_at")
	if err != nil {
		return err
	}
	before := v.admitted.Snapshot.Key(id)
	key, err := v.api.Registry.Revoke(v.r.Context(), registry.By(v.Caller), id, &api.RevokeKey{Reason: v.field("reason"), LeakedAt: leakedAt})
	if err == nil && before != nil && before.Status == api.StatusRevoked && (leakedAt == nil || before.LeakedAt != nil && !leakedAt.Before(*before.LeakedAt)) {
		return nothingChanged("the key was revoked already")
	}
	return v.thenShowKey(key, err)
}
