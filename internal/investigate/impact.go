package investigate

import (
	"context"
	"maps"
	"math"
	"net/url"
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

var errRespondersOnly = errkind.Forbidden.Errorf("only a responder or an admin may see what other consumers accepted")

// Impact sums up what was accepted on a key's word, under ImpactFilters. It reads only the index.
func (inv *Investigator) Impact(ctx context.Context, caller *auth.Principal, id receipt.KeyID, filters url.Values) (*api.Impact, error) {
	impact, _, err := inv.LatestImpact(ctx, caller, id, filters, math.MaxInt64)
	return impact, err
}

// LatestImpact is Impact over at most the newest verdicts, and reports whether it left any out.
func (inv *Investigator) LatestImpact(ctx context.Context, caller *auth.Principal, id receipt.KeyID, filters url.Values, most int64) (_ *api.Impact, partial bool, _ error) {
	if onlyOwner(caller) != "" {
		return nil, false, errRespondersOnly
	}
	q, err := readFilters(filters, ImpactFilters, search.Accepted)
	if err != nil {
		return nil, false, err
	}
	q.Terms, q.Summaries = []search.Term{search.KeyID.Term(string(id[:]))}, true
	snapshot, err := inv.freshRegistry(ctx)
	if err != nil {
		return nil, false, err
	}
	// A mistyped id must not read as good news.
	key, err := snapshot.NeedKey(id)
	if err != nil {
		return nil, false, err
	}

	impact, consumers, deployers := new(api.Impact), nameSet{}, nameSet{}
	var oldest uuid.UUID
	err = inv.read(ctx, func(ctx context.Context, view *search.View) error {
		for hit, err := range view.Find(ctx, q) {
			if err != nil {
				return err
			}
			if partial = impact.AcceptedVerdicts == most; partial {
				break
			}
			consumer, err := hit.Summary.Reach(id, deployers.add)
			if err != nil {
				return err
			}
			consumers.add(consumer)
			if impact.AcceptedVerdicts++; impact.LastAt == nil {
				impact.LastAt = new(ledger.TimeOf(hit.ID))
			}
			oldest = hit.ID
		}
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	if impact.LastAt != nil {
		impact.FirstAt = new(ledger.TimeOf(oldest))
	}
	delete(deployers, key.Deployer)
	impact.Consumers, impact.DownstreamDeployers = slices.Sorted(maps.Keys(consumers)), slices.Sorted(maps.Keys(deployers))
	return impact, partial, nil
}

func (inv *Investigator) freshRegistry(ctx context.Context) (*registry.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, inv.TimeLimit)
	defer cancel()
	return inv.Registry.Fresh(ctx)
}

type nameSet map[string]bool

// add looks first, which copies nothing.
func (s nameSet) add(name []byte) {
	if !s[string(name)] {
		s[string(name)] = true
	}
}
