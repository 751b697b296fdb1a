package console

import (
	"net/url"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
)

func policyLink(name string) string { return link("/policy", "name", name) }

func listPolicies(v *visit) error {
	policies, err := v.admitted.Snapshot.FindPolicies(registry.ListFilter{Text: v.Query.Get("q")}, v.paging())
	v.PreviousCursor = &policies.PreviousCursor
	return v.renderList("policies", "Policies", policies.Page, err)
}

// A storedPolicy is a policy as the registry has it.
type storedPolicy struct {
	*api.Policy
	Revision registry.Revision
	// Text is the policy as a file that `policies apply` reads.
	Text string
}

func (v *visit) storedPolicy() (*storedPolicy, error) {
	policy, err := v.admitted.Snapshot.NeedPolicy(v.Query.Get("name"))
	if err != nil {
		return nil, err
	}
	text, err := yamlfile.Format(policy)
	return &storedPolicy{policy, v.admitted.Snapshot.PolicyRevision(policy.Name), text}, err
}

type policyPage struct {
	*storedPolicy
	Results *api.PolicyResults
	// NoResults says why there are no Results. The page must still let an admin change the mode.
	NoResults *api.Problem
	// FailuresLink is the address of the search that lists the verdicts in Results.
	FailuresLink string
	History      *history
}

func showPolicy(v *visit) error {
	policy, err := v.storedPolicy()
	if err != nil {
		return err
	}
	page := policyPage{storedPolicy: policy}
	page.Results, err = v.policyResults(policy.Name)
	if err != nil {
		page.NoResults = v.problemFor(err)
	} else {
		page.FailuresLink = linkWith("/search", investigate.PolicyFailureFilters(policy.Name, page.Results.Since))
	}
	page.History, err = v.policyHistory(policy.Name)
	if err != nil {
		return err
	}
	return v.render("policy", "Policy "+policy.Name, page)
}

func (v *visit) policyResults(name string) (*api.PolicyResults, error) {
	period, err := filters.Resolve(url.Values{filters.Since: v.Query[filters.Since]}, v.now())
	if err != nil {
		return nil, err
	}
	return v.api.Investigator.PolicyResults(v.r.Context(), v.Caller, v.admitted.Snapshot, name, period.Get(filters.Since))
}

// policyHistory filters by action too, since a policy often has the name of a consumer's token.
func (v *visit) policyHistory(name string) (*history, error) {
	filter := registry.EventFilter{Subject: name, Action: api.PolicySetAction}
	found, err := v.admitted.Snapshot.FindEvents(v.Caller.Role, filter, registry.Paging{Limit: historyRows})
	return &history{found.Items, link("/changes", "subject", name)}, err
}

// revisePolicy changes a policy, unless it has changed since the form's page was shown.
func (v *visit) revisePolicy(name string, definition *api.Policy) error {
	seen, err := uuid.Parse(v.field("revision"))
	if err != nil {
		return badRequest("the form is out of date, so nothing was done: open its page again")
	}
	return v.api.Registry.RevisePolicy(v.r.Context(), registry.By(v.Caller), name, seen, definition)
}

func setPolicyMode(v *visit) (outcome, error) {
	stored, err := v.admitted.Snapshot.NeedPolicy(v.Query.Get("name"))
	if err != nil {
		return outcome{}, err
	}
	changed := *stored
	changed.Mode = api.PolicyMode(v.field("mode"))
	if err := v.revisePolicy(changed.Name, &changed); err != nil {
		return outcome{}, err
	}
	return policySaved(&changed), nil
}

func policySaved(policy *api.Policy) outcome {
	result := done("The policy %s is now only monitored, and rejects nothing.", policy.Name)
	if policy.Mode == api.PolicyEnforce {
		result = done("The policy %s is now enforced on every replica.", policy.Name)
	}
	result.To = policyLink(policy.Name)
	return result
}

func deletePolicy(v *visit) (outcome, error) {
	name := v.Query.Get("name")
	result := done("The policy %s was deleted.", name)
	result.To = link("/policies")
	return result, v.revisePolicy(name, nil)
}
