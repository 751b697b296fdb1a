package investigate

import (
	"context"
	"fmt"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/receipt"
)

// Receipt returns a receipt from an accepted chain or a deposit, or errkind.NotFound. Any
// caller that knows the id may read it.
func (inv *Investigator) Receipt(ctx context.Context, caller *auth.Principal, id receipt.Hash) (stored api.StoredReceipt, err error) {
	ctx, release := context.WithCancel(ctx)
	defer release() // The result is a small copy.
	err = inv.withReader(ctx, caller, func(rd *reader) error {
		stored, err = rd.stored(id)
		return err
	})
	return stored, err
}

func (rd *reader) stored(id receipt.Hash) (api.StoredReceipt, error) {
	t, err := rd.trail(id, 2)
	if err != nil {
		return api.StoredReceipt{}, err
	}
	stored := api.StoredReceipt{ReceiptID: id, ParentReceiptID: t.links[len(t.links)-1].parent}
	// Copy the receipt, because the original would keep its whole bundle in memory.
	stored.Receipt, err = receipt.Parse([]byte(t.Chain.Leaf().JSON()))
	if err != nil {
		return stored, errkind.Damaged.Errorf("the stored receipt %s is damaged: %v", id, err)
	}
	stored.FirstSeenAt, err = rd.firstSeen(t.links[len(t.links)-1])
	return stored, err
}

// History returns up to limit receipts, from id towards its root, each checked again against
// the current registry. Any caller that knows the id may read it. A receipt that is not stored
// is errkind.NotFound.
func (inv *Investigator) History(ctx context.Context, caller *auth.Principal, id receipt.Hash, limit int) (history api.History, err error) {
	if limit < 1 || limit > api.MaxHistoryDepth {
		return history, errkind.Invalid.Errorf("limit must be from 1 to %d", api.MaxHistoryDepth)
	}
	err = inv.withReader(ctx, caller, func(rd *reader) error {
		history, err = rd.history(id, limit)
		return err
	})
	return history, err
}

func (rd *reader) history(id receipt.Hash, limit int) (h api.History, err error) {
	// Read one more receipt than is shown, so that the last item's link to its parent is
	// checked too.
	t, err := rd.trail(id, limit+1)
	if err != nil {
		return h, err
	}
	hidden := max(len(t.Chain)-limit, 0)
	if err := rd.prefetch(rd.earlierThan(t.links[hidden:]...), search.Holding, idsOf(t.Chain[hidden:])); err != nil {
		return h, err
	}
	for position := len(t.Chain) - 1; position >= hidden; position-- {
		r, finding := t.Chain[position], t.findings[position]
		firstSeen, err := rd.firstSeen(t.links[position])
		if err != nil {
			return h, err
		}
		h.Items = append(h.Items, api.HistoryItem{
			ReceiptID: r.ID, Found: true, Receipt: r, FirstSeenAt: &firstSeen, Reason: finding.Reason, Detail: finding.Detail, Intact: finding.Intact,
		})
	}
	h.Depth = len(h.Items)
	h.AuxiliaryChains = t.AuxiliaryChains
	switch missing := t.above(); {
	case hidden > 0:
		h.Note = new(fmt.Sprintf("the history stops at the limit of %d receipts, short of the root: raise the limit", limit))
	case missing != nil:
		h.Items = append(h.Items, api.HistoryItem{ReceiptID: *missing})
		h.Note = new(fmt.Sprintf("the parent %s is in no accepted chain and no deposit here: ask its holder to deposit it", missing))
	default:
		h.Complete = true
		h.Valid = t.valid()
	}
	return h, nil
}
