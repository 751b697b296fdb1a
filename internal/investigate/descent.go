package investigate

import (
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// fewPartialDeposits is the most partial deposits that are worth reading one by one, to
	// learn whether they derive from the origin.
	fewPartialDeposits = 2000
	// fewRecentDeposits is the same for the deposits that can affect one page.
	fewRecentDeposits = 256
	// maxReached bounds the receipts that a descent tracks, and therefore its memory.
	maxReached = 200_000
)

var errTooManyDescendants = errkind.Unprocessable.Errorf(
	"more than %d receipts would have to be followed across deposits: start further down, or search verdicts by receipt_id", maxReached)

// A descent is one search for the receipts that derive from the origin.
type descent struct {
	*reader
	origin       receipt.Hash
	reached      map[receipt.Hash]int       // the descendants found so far, with their depths
	firstHolders map[receipt.Hash]uuid.UUID // caches each receipt's oldest holder, since bundles repeat their ancestors
}

// followPartialDeposits adds to d.reached every descendant that is in a partial deposit of this
// period. It may add others.
func (d *descent) followPartialDeposits(period search.Query) error {
	queue, only, err := d.startingPointsOf(period)
	if err == nil && only == nil {
		queue, err = d.startingPoints()
	}
	if err != nil {
		return err
	}
	for len(queue) > 0 {
		derived, err := d.derivedIn(queue[0])
		if err != nil {
			return err
		}
		maps.Copy(d.reached, derived)
		next, err := d.naming(slices.Collect(maps.Keys(derived)))
		if err != nil {
			return err
		}
		next = slices.DeleteFunc(next, func(id uuid.UUID) bool { return only != nil && !only[id] })
		queue = append(queue[1:], next...)
		if len(d.reached) > maxReached || len(queue) > maxReached {
			return errTooManyDescendants
		}
	}
	return nil
}

// naming returns the deposits that refer to one of these receipts without containing it. It
// stops once it has more than maxReached.
func (d *descent) naming(ids []receipt.Hash) (deposits []uuid.UUID, err error) {
	if err := d.prefetch(search.Query{}, search.Naming, ids); err != nil {
		return nil, err
	}
	for _, id := range ids {
		found, err := firstIDs(d.having(search.Naming(id)), maxReached+1)
		deposits = append(deposits, found...)
		if err != nil || len(deposits) > maxReached {
			return deposits, err
		}
	}
	return deposits, nil
}

// startingPointsOf is like startingPoints for the partial deposits of one period. It also
// returns the only deposits that need to be followed: those of the period, and the partial
// deposits that lead to them. That set is nil if the period has no start, or if it would be
// larger than fewRecentDeposits.
func (d *descent) startingPointsOf(period search.Query) (points []uuid.UUID, only map[uuid.UUID]bool, err error) {
	if period.From == uuid.Nil {
		return nil, nil, nil
	}
	period.Terms = []search.Term{search.Partial}
	deposits, err := firstIDs(d.view.Find(d.ctx, period), fewRecentDeposits+1)
	if err != nil {
		return nil, nil, err
	}
	only = map[uuid.UUID]bool{}
	for _, id := range deposits {
		only[id] = true
	}
	for i := 0; i < len(deposits); i++ {
		if len(deposits) > fewRecentDeposits {
			return nil, nil, nil
		}
		above, err := d.holdersOfSources(deposits[i], search.Partial)
		if err != nil {
			return nil, nil, err
		}
		for _, id := range above {
			if !only[id] {
				only[id] = true
				deposits = append(deposits, id)
			}
		}
	}
	points, err = d.holdersBelow(deposits)
	return append(points, deposits...), only, err
}

// startingPoints returns holders from which every partial deposit that derives from the origin
// can be reached. It starts from whichever set is smaller: the origin's holders, or all
// partial deposits.
func (d *descent) startingPoints() ([]uuid.UUID, error) {
	partial, err := firstIDs(d.having(search.Partial), fewPartialDeposits+1)
	if err != nil || len(partial) == 0 {
		return nil, err
	}
	limit := len(partial)
	if limit > fewPartialDeposits {
		limit = maxReached
	}
	points, err := firstIDs(d.having(search.Holding(d.origin)), limit+1)
	switch {
	case err != nil:
	case len(points) > maxReached:
		err = errTooManyDescendants
	case len(points) > limit:
		points, err = d.holdersBelow(partial)
	}
	if err != nil {
		return nil, err
	}
	direct, err := d.naming([]receipt.Hash{d.origin})
	return append(points, direct...), err
}

// holdersBelow returns, for each receipt that one of the deposits refers to, a holder of both
// that receipt and the origin, if there is one.
func (d *descent) holdersBelow(deposits []uuid.UUID) (holders []uuid.UUID, err error) {
	for _, id := range deposits {
		found, err := d.holdersOfSources(id, search.Holding(d.origin))
		if err != nil {
			return nil, err
		}
		holders = append(holders, found...)
	}
	return holders, nil
}

// holdersOfSources returns, for each receipt that a deposit refers to, a holder of that receipt
// which also has the term, if there is one.
func (d *descent) holdersOfSources(deposit uuid.UUID, term search.Term) (holders []uuid.UUID, err error) {
	d.trimCache()
	bundle, err := d.read(deposit)
	if err != nil || bundle == nil {
		return nil, err
	}
	var named []receipt.Hash
	if parent := parentOf(bundle.Chain, 0); parent != nil {
		named = append(named, *parent)
	}
	for _, r := range bundle.Chain {
		named = append(named, r.DependsOn...)
	}
	for _, source := range named {
		found, err := firstIDs(d.having(search.Holding(source), term), 1)
		if err != nil {
			return nil, err
		}
		holders = append(holders, found...)
	}
	return holders, nil
}

// derivedIn returns the receipts of one bundle that derive from the origin and were not reached before.
func (d *descent) derivedIn(holder uuid.UUID) (map[receipt.Hash]int, error) {
	d.trimCache()
	bundle, err := d.read(holder)
	if err != nil || bundle == nil {
		return nil, err
	}
	derived := map[receipt.Hash]int{}
	isSource := func(id receipt.Hash) bool {
		_, here := derived[id]
		_, before := d.reached[id]
		return here || before || id == d.origin
	}
	for _, chain := range bundle.Chains() {
		var broken map[receipt.Hash]bool
		for position, r := range chain {
			if isSource(r.ID) {
				continue
			}
			parent := parentOf(chain, position)
			byParent := parent != nil && isSource(*parent)
			if byParent && broken == nil && chain[0].AncestryDepth > 0 {
				broken, err = d.brokenEdges(chain, ledger.TimeOf(holder))
				if err != nil {
					return nil, err
				}
			}
			if byParent && !broken[r.ID] || slices.ContainsFunc(r.DependsOn, isSource) {
				derived[r.ID] = r.AncestryDepth
			}
		}
	}
	return derived, nil
}

// brokenEdges marks the receipts of a partial deposit that only claim to descend from their
// parent: the link is invalid now, and was also invalid when both receipts had first been
// stored.
func (rd *reader) brokenEdges(chain receipt.Chain, deposited time.Time) (map[receipt.Hash]bool, error) {
	length := len(chain) + 1
	if slices.ContainsFunc(chain, func(r *receipt.Receipt) bool { return r.ChainProof.Design == receipt.Merkle }) {
		length = api.MaxHistoryDepth
	}
	t, err := rd.trail(chain.Leaf().ID, length)
	if err != nil {
		return nil, err
	}
	then := deposited
	if parent := len(t.Chain) - len(chain) - 1; parent >= 0 {
		seen, err := rd.firstSeen(t.links[parent])
		if err != nil {
			return nil, err
		}
		if seen.After(then) {
			then = seen
		}
	}
	broken := map[receipt.Hash]bool{}
	for position, earlier := range rd.verifier.Review(&t.Bundle, rd.registry.AsOf(then), then) {
		if earlier.Refusal != nil {
			return nil, earlier.Refusal
		}
		broken[t.Chain[position].ID] = !earlier.Linked && !t.findings[position].Linked
	}
	return broken, nil
}
