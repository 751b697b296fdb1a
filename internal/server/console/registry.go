package console

import (
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
)

// deployerKeysShown is small because the impact of each key must be counted.
const deployerKeysShown = 5

func deployerLink(name string) string { return link("/deployer", "name", name) }

func listDeployers(v *visit) error {
	deployers, err := v.admitted.Snapshot.FindDeployers(registry.ListFilterOf(v.Query), v.paging())
	v.PreviousCursor = &deployers.PreviousCursor
	return v.renderList("deployers", "Deployers", deployers, err)
}

type deployerPage struct {
	api.Deployer
	Keys     []keyPage
	MoreKeys bool
	History  *history
}

func showDeployer(v *visit) (err error) {
	var page deployerPage
	page.Deployer, err = v.admitted.Snapshot.NeedDeployer(v.Query.Get("name"))
	if err != nil {
		return err
	}
	keys, err := v.admitted.Snapshot.FindKeys(registry.ListFilter{Deployer: page.Name}, v.now(), registry.Paging{Limit: deployerKeysShown})
	if err != nil {
		return err
	}
	page.History, err = v.history("deployer", page.Name)
	if err != nil {
		return err
	}
	page.MoreKeys = keys.NextCursor != nil
	var noImpact *api.Problem
	for _, key := range keys.Items {
		shown := keyPage{Key: key}
		if noImpact == nil {
			shown.Impact, err = v.impact(key.KeyID, impactBudget/int64(len(keys.Items)))
			if err != nil {
				noImpact = v.problemFor(err)
			}
		}
		shown.NoImpact = noImpact
		page.Keys = append(page.Keys, shown)
	}
	return v.render("deployer", "Deployer "+name(page.Name), page)
}

// patchDeployer changes only what the form names, so that a stale page cannot undo another admin's change.
func patchDeployer(v *visit) error {
	patch := &api.PatchDeployer{Reason: v.field("reason")}
	for member, into := range map[string]**bool{"suspended": &patch.Suspended, "may_root": &patch.MayRoot, "require_consent": &patch.RequireConsent} {
		if v.Form.Has(member) {
			value, err := strconv.ParseBool(v.field(member))
			if err != nil {
				return badRequest("%s must be true or false", member)
			}
			*into = &value
		}
	}
	before := v.admitted.Snapshot.Deployer(v.Query.Get("name"))
	deployer, err := v.api.Registry.Patch(v.r.Context(), registry.By(v.Caller), v.Query.Get("name"), patch)
	if err != nil {
		return err
	}
	if deployer == before {
		return nothingChanged("the deployer has those settings already")
	}
	return v.redirect(deployerLink(deployer.Name))
}

type tokensPage struct {
	api.Page[api.Token]
	Created *api.NewToken
	Now     time.Time
}

func listTokens(v *visit) error { return v.renderTokens(v.admitted.Snapshot, nil) }

func (v *visit) renderTokens(snapshot *registry.Snapshot, created *api.NewToken) error {
	tokens, err := snapshot.FindTokens(registry.ListFilterOf(v.Query), v.now(), v.paging())
	v.PreviousCursor = &tokens.PreviousCursor
	return v.renderList("tokens", "Tokens", tokensPage{tokens.Page, created, v.now()}, err)
}

// createToken renders the page directly, because a redirect would have to carry the secret
// in its address.
func createToken(v *visit) (err error) {
	request := &api.CreateToken{Name: v.field("name"), Role: api.Role(v.field("role"))}
	request.ExpiresAt, err = v.optionalTime("expires_at")
	if err != nil {
		return err
	}
	created, err := v.api.Registry.CreateToken(v.r.Context(), registry.By(v.Caller), request)
	if err != nil {
		return err
	}
	v.Form = nil
	return v.renderTokens(v.api.Registry.Cached(), &created)
}

func deleteToken(v *visit) error {
	var id uuid.UUID
	if err := v.pathID(&id); err != nil {
		return err
	}
	if err := v.api.Registry.DeleteToken(v.r.Context(), registry.By(v.Caller), id); err != nil {
		return err
	}
	return v.redirect(link("/tokens"))
}
