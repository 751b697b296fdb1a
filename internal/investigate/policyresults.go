package investigate

import (
	"context"
	"net/url"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// policyResultsCounted bounds the verdicts that PolicyResults reads. The index does not say which
// rule a verdict failed.
const policyResultsCounted = 200

// PolicyFailureFilters returns the search for the verdicts that have failed a policy since a time.
func PolicyFailureFilters(name string, since time.Time) url.Values {
	return url.Values{"failed_policy": {name}, filters.Since: {since.UTC().Format(time.RFC3339Nano)}}
}

// PolicyResults sums up the newest verdicts that have failed a policy since an RFC 3339 time or,
// if that is empty, since it was last changed. It is for responders. An unknown policy is
// errkind.NotFound.
func (inv *Investigator) PolicyResults(ctx context.Context, caller *auth.Principal, snapshot *registry.Snapshot, name, sinceText string) (*api.PolicyResults, error) {
	if err := auth.Responders.Authorize(caller); err != nil {
		return nil, err
	}
	policy, err := snapshot.NeedPolicy(name)
	if err != nil {
		return nil, err
	}
	since := snapshot.PolicyRevision(name).At
	if sinceText != "" {
		since, err = receipt.ParseTime(sinceText)
		if err != nil {
			return nil, badFilter("since %v", err)
		}
	}
	verdicts, err := inv.Verdicts(ctx, caller, PolicyFailureFilters(name, since), registry.Paging{Limit: policyResultsCounted})
	if err != nil {
		return nil, err
	}
	byRule, byDeployer, byConsumer := denialCounts{}, denialCounts{}, denialCounts{}
	for _, verdict := range verdicts.Items {
		byConsumer.add(verdict.Consumer, verdict.ID)
		if len(verdict.Chain) > 0 {
			byDeployer.add(verdict.Chain[len(verdict.Chain)-1].Deployer, verdict.ID)
		}
		for _, failure := range verdict.PolicyFailures {
			if failure.Policy == name {
				byRule.add(failure.Rule, verdict.ID)
			}
		}
	}
	return &api.PolicyResults{
		Mode: policy.Mode, Since: since, Failed: int64(len(verdicts.Items)), Partial: verdicts.NextCursor != nil,
		ByRule: byRule.sorted(), ByDeployer: byDeployer.sorted(), ByConsumer: byConsumer.sorted(),
	}, nil
}
