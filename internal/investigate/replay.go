package investigate

import (
	"context"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// Replay returns a receipt's retained content, and the steps that led to it.
// An admin gets it only once the reading is on record.
func (inv *Investigator) Replay(ctx context.Context, caller *auth.Principal, id receipt.Hash) (replay api.Replay, err error) {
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

func (a *archive) replay(caller *auth.Principal, id receipt.Hash) (replay api.Replay, err error) {
	own, err := ledger.RetainedContents(a.ctx, a.view.DB, caller, []receipt.Hash{id})
	if err != nil {
		return replay, err
	}
	output, retained := own[id]
	if !retained {
		return replay, errkind.NotFound.Errorf("no content of receipt %s is retained for this caller: it is kept only when a request sets retain, and may have been erased", id)
	}
	t, err := a.judgedTrail(id, api.MaxHistoryDepth)
	if err != nil {
		return replay, err
	}
	ancestors := t.Chain[:len(t.Chain)-1]
	contents, sizes, err := a.contentsThatFit(caller, idsOf(ancestors))
	if err != nil {
		return replay, err
	}
	contents[id] = output
	for _, r := range t.Chain {
		if content, ok := contents[r.ID]; ok && !r.SignsOutput(receipt.Sum(content.Bytes), content.Salt) {
			return replay, errkind.Conflict.Errorf("the retained content of receipt %s is not what the receipt signs: the database was altered or damaged", r.ID)
		}
	}
	replay = api.Replay{ReceiptID: id, Output: output.Bytes, OutputSalt: output.Salt, Valid: t.valid()}
	for _, r := range ancestors {
		step := api.ReplayStep{ReceiptID: r.ID, Deployer: r.Deployer, SystemID: r.SystemID, Event: r.Event}
		if content, ok := contents[r.ID]; ok {
			step.Output = &content.Bytes
			step.OutputSalt = content.Salt
		} else {
			_, step.Omitted = sizes[r.ID]
		}
		replay.Steps = append(replay.Steps, step)
	}
	return replay, nil
}

// contentsThatFit reads up to MaxReplayBytes of the content that the caller may
// see, the last ids first. It also returns the size of all that is retained.
func (a *archive) contentsThatFit(caller *auth.Principal, ids []receipt.Hash) (map[receipt.Hash]ledger.Content, map[receipt.Hash]int, error) {
	sizes, err := ledger.ContentSizes(a.ctx, a.view.DB, caller, ids)
	if err != nil {
		return nil, nil, err
	}
	var chosen []receipt.Hash
	room := api.MaxReplayBytes
	for _, id := range slices.Backward(ids) {
		if size, retained := sizes[id]; retained && size <= room {
			chosen = append(chosen, id)
			room -= size
		}
	}
	contents, err := ledger.RetainedContents(a.ctx, a.view.DB, caller, chosen)
	return contents, sizes, err
}
