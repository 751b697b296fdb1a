package investigate

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
)

// MatchesShown is how many things of each kind a search for a text gives.
const MatchesShown = 5

// Matches finds every kind of thing that the caller may see by one text.
func (inv *Investigator) Matches(ctx context.Context, caller *auth.Principal, snapshot *registry.Snapshot, text string) (*api.Matches, error) {
	query, few := url.Values{filters.Text: {text}}, registry.Paging{Limit: MatchesShown}
	verdicts, err := inv.Verdicts(ctx, caller, query, few)
	if err != nil {
		return nil, err
	}
	verdicts.Total, err = inv.CountVerdicts(ctx, caller, query)
	if err != nil {
		return nil, err
	}
	deposits, err := inv.Deposits(ctx, caller, query, few)
	if err != nil {
		return nil, err
	}
	deposits.Total, err = inv.CountDeposits(ctx, caller, query)
	if err != nil {
		return nil, err
	}
	matches, err := inv.Named(ctx, caller, snapshot, text)
	if err != nil {
		return nil, err
	}
	matches.Verdicts = verdicts
	matches.Deposits = deposits
	return matches, nil
}

// Named is like Matches, but leaves out verdicts and deposits.
func (inv *Investigator) Named(ctx context.Context, caller *auth.Principal, snapshot *registry.Snapshot, text string) (*api.Matches, error) {
	matches := new(api.Matches)
	filter, few := registry.ListFilter{Text: strings.TrimSpace(text)}, registry.Paging{Limit: MatchesShown}
	if auth.Responders.Allows(caller) {
		keys, keysErr := snapshot.FindKeys(filter, inv.Now(), few)
		deployers, deployersErr := snapshot.FindDeployers(filter, few)
		policies, policiesErr := snapshot.FindPolicies(filter, few)
		if err := errors.Join(keysErr, deployersErr, policiesErr); err != nil {
			return nil, err
		}
		matches = &api.Matches{Keys: &keys.Page, Deployers: &deployers.Page, Policies: &policies.Page}
	}
	if auth.Admins.Allows(caller) {
		tokens, err := snapshot.FindTokens(filter, inv.Now(), few)
		if err != nil {
			return nil, err
		}
		matches.Tokens = &tokens.Page
	}
	if id, err := parseDigest(text); err == nil {
		stored, err := inv.Receipt(ctx, caller, id)
		if err == nil {
			matches.Receipt = &stored
		} else if known, ok := errkind.Of(err); !ok || known.Kind != errkind.NotFound {
			return nil, err
		}
	}
	return matches, nil
}
