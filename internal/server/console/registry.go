package console

import (
	"strconv"
	"time"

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
func patchDeployer(v *visit) (outcome, error) {
	patch := &api.PatchDeployer{Reason: v.field("reason")}
	if patch.Reason == "" {
		return outcome{}, badRequest("the reason must say why the deployer is changed")
	}
	for member, into := range map[string]**bool{"suspended": &patch.Suspended, "may_root": &patch.MayRoot, "require_consent": &patch.RequireConsent} {
		if v.Form.Has(member) {
			value, err := strconv.ParseBool(v.field(member))
			if err != nil {
				return outcome{}, badRequest("the form is damaged: open the deployer's page again")
			}
			*into = &value
		}
	}
	before, err := v.admitted.Snapshot.NeedDeployer(v.Query.Get("name"))
	if err != nil {
		return outcome{}, err
	}
	deployer, err := v.api.Registry.Patch(v.r.Context(), registry.By(v.Caller), before.Name, patch)
	if err != nil {
		return outcome{}, err
	}
	if deployer == before {
		return outcome{}, nothingChanged("the deployer has those settings already")
	}
	return outcome{Message: "Changed the settings of " + name(deployer.Name) + ".", To: deployerLink(deployer.Name)}, nil
}

// ReasonFor returns the reason that was typed into the form for one setting, if that form was refused.
func (v *visit) ReasonFor(setting string) string {
	if !v.Form.Has(setting) {
		return ""
	}
	return v.Form.Get("reason")
}

type tokensPage struct {
	api.Page[api.Token]
	Now time.Time
}

func listTokens(v *visit) error {
	tokens, err := v.admitted.Snapshot.FindTokens(registry.ListFilterOf(v.Query), v.now(), v.paging())
	v.PreviousCursor = &tokens.PreviousCursor
	return v.renderList("tokens", "Tokens", tokensPage{tokens.Page, v.now()}, err)
}
