package investigate

import (
	"context"
	"net/http"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// Replay returns a receipt's retained content, and the steps that led to it.
// An admin gets it only once the reading is on record.
func (inv *Investigator) Replay(ctx context.Context, caller *api.Token, id receipt.Hash) (replay api.Replay, err error) {
	if err := needRole(caller, api.RoleConsumer, api.RoleAdmin); err != nil {
		return replay, err
	}
	err = inv.inArchive(ctx, func(a *archive) error {
		replay, err = a.replay(caller, id)
		return err
	})
	if err == nil && caller.Role == api.RoleAdmin {
		err = inv.Registry.Note(ctx, registry.By(caller), api.ContentReadAction, id.String(), nil)
	}
	if err != nil {
		return api.Replay{}, err
	}
	return replay, nil
}

func (a *archive) replay(caller *api.Token, id receipt.Hash) (replay api.Replay, err error) {
	own, err := ledger.Contents(a.ctx, a.view.DB, caller, []receipt.Hash{id})
	if err != nil {
		return replay, err
	}
	output, retained := own[id]
	if !retained {
		return replay, api.Problemf(http.StatusNotFound, "no content of receipt %s is retained for this caller: it is kept only when a request sets retain, and may have been erased", id)
	}
	t, err := a.judgedTrail(id, api.MaxHistoryDepth)
	if err != nil {
		return replay, err
	}
	ancestors := t.Chain[:len(t.Chain)-1]
	sizes, err := ledger.ContentSizes(a.ctx, a.view.DB, caller, idsOf(ancestors))
	if err != nil {
		return replay, err
	}
	contents, err := ledger.Contents(a.ctx, a.view.DB, caller, nearestThatFit(ancestors, sizes))
	if err != nil {
		return replay, err
	}
	contents[id] = output
	for _, r := range t.Chain {
		if content, ok := contents[r.ID]; ok && receipt.Sum(content) != r.OutputHash {
			return replay, api.Problemf(http.StatusConflict, "the retained content of receipt %s is not what the receipt signs: the database was altered or damaged", r.ID)
		}
	}
	replay = api.Replay{ReceiptID: id, Output: output, Valid: t.valid()}
	for _, r := range ancestors {
		step := api.ReplayStep{ReceiptID: r.ID, Deployer: r.Deployer, SystemID: r.SystemID, Event: r.Event}
		if content, ok := contents[r.ID]; ok {
			step.Output = &content
		} else {
			_, step.Omitted = sizes[r.ID]
		}
		replay.Steps = append(replay.Steps, step)
	}
	return replay, nil
}

func nearestThatFit(ancestors receipt.Chain, sizes map[receipt.Hash]int) (ids []receipt.Hash) {
	room := api.MaxReplayBytes
	for _, r := range slices.Backward(ancestors) {
		if size, retained := sizes[r.ID]; retained && size <= room {
			ids, room = append(ids, r.ID), room-size
		}
	}
	return ids
}

// Erase removes the caller's copy of a receipt's content, or for an admin every
// copy. It refuses an id that it has never seen, so that a slip cannot pass for an erasure.
func (inv *Investigator) Erase(ctx context.Context, caller *api.Token, id receipt.Hash) error {
	if err := needRole(caller, api.RoleConsumer, api.RoleAdmin); err != nil {
		return err
	}
	if err := inv.inArchive(ctx, func(a *archive) error { return a.checkErasable(caller, id) }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, inv.TimeLimit)
	defer cancel()
	erase := func(tx *postgres.Tx) error {
		ledger.Erase(tx, caller, id)
		return nil
	}
	if caller.Role == api.RoleAdmin {
		return inv.Registry.Note(ctx, registry.By(caller), api.ContentErasedAction, id.String(), erase)
	}
	return inv.Registry.Act(ctx, registry.By(caller), erase)
}

// checkErasable goes by the content first, which must be erasable whatever became of its receipt.
func (a *archive) checkErasable(caller *api.Token, id receipt.Hash) error {
	sizes, err := ledger.ContentSizes(a.ctx, a.view.DB, caller, []receipt.Hash{id})
	if err != nil || len(sizes) > 0 {
		return err
	}
	l, err := a.link(id, 0)
	if err == nil && l == nil {
		return noReceipt(id)
	}
	return err
}
