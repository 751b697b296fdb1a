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
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// Impact summarizes the accepted verdicts that relied on a key, within the times that
// ImpactFilters allow. It reads only the index, and is for responders and admins. An unknown
// key is errkind.NotFound.
func (inv *Investigator) Impact(ctx context.Context, caller *auth.Principal, id receipt.KeyID, filters url.Values) (*api.Impact, error) {
	impact, _, err := inv.LatestImpact(ctx, caller, id, filters, math.MaxInt64)
	return impact, err
}

// LatestImpact is like Impact, but covers no more than the newest most verdicts. partial
// reports whether it left any out.
func (inv *Investigator) LatestImpact(ctx context.Context, caller *auth.Principal, id receipt.KeyID, filters url.Values, most int64) (_ *api.Impact, partial bool, _ error) {
	if err := auth.Responders.Authorize(caller); err != nil {
		return nil, false, err
	}
	q, err := readFilters(filters, ImpactFilters, search.Accepted)
	if err != nil {
		return nil, false, err
	}
	q.Terms = []search.Term{search.KeyID.Term(string(id[:]))}
	q.Summaries = true
	snapshot, err := inv.freshRegistry(ctx)
	if err != nil {
		return nil, false, err
	}
	// Refuse an unknown key. A mistyped id would otherwise look like a key with no impact.
	key, err := snapshot.NeedKey(id)
	if err != nil {
		return nil, false, err
	}

	impact := new(api.Impact)
	consumers, deployers := nameSet{}, nameSet{}
	var oldest uuid.UUID
	err = inv.read(ctx, func(ctx context.Context, view *search.View) error {
		for hit, err := range view.Find(ctx, q) {
			if err != nil {
				return err
			}
			if impact.AcceptedVerdicts == most {
				partial = true
				break
			}
			consumer, err := hit.Summary.Reach(id, deployers.add)
			if err != nil {
				return err
			}
			consumers.add(consumer)
			impact.AcceptedVerdicts++
			if impact.LastAt == nil {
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
	impact.Consumers = slices.Sorted(maps.Keys(consumers))
	impact.DownstreamDeployers = slices.Sorted(maps.Keys(deployers))
	return impact, partial, nil
}

func (inv *Investigator) freshRegistry(ctx context.Context) (*registry.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, inv.TimeLimit)
	defer cancel()
	return inv.Registry.Fresh(ctx)
}

type nameSet map[string]bool

// add inserts a name. It looks the name up first, because a lookup does not allocate a string
// and an insertion does.
func (s nameSet) add(name []byte) {
	if !s[string(name)] {
		s[string(name)] = true
	}
}
