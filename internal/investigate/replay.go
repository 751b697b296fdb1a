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

// Replay returns a receipt's retained content, and the steps that led to it. It is for the
// consumer who retained the content and for admins. An admin gets the content only after the
// read has been recorded as a registry event. Content that is not retained for the caller is
// errkind.NotFound, and content that its receipt does not sign is errkind.Damaged.
func (inv *Investigator) Replay(ctx context.Context, caller *auth.Principal, id receipt.Hash) (replay api.Replay, err error) {
	if err := auth.Consumers.Authorize(caller); err != nil {
		return replay, err
	}
	err = inv.withReader(ctx, caller, func(rd *reader) error {
		replay, err = rd.replay(caller, id)
		return err
	})
	if err != nil {
		return api.Replay{}, err
	}
	if auth.Admins.Allows(caller) {
		if err := inv.Registry.Note(ctx, registry.By(caller), api.ContentReadAction, id.String(), nil); err != nil {
			return api.Replay{}, err
		}
	}
	return replay, nil
}

func (rd *reader) replay(caller *auth.Principal, id receipt.Hash) (replay api.Replay, err error) {
	own, err := ledger.RetainedContents(rd.ctx, rd.view.DB, caller, []receipt.Hash{id})
	if err != nil {
		return replay, err
	}
	output, retained := own[id]
	if !retained {
		return replay, errkind.NotFound.Errorf("no content of receipt %s is retained for this caller: it is kept only when a request sets retain, and may have been erased", id)
	}
	if err := rd.meter.charge(len(output.Bytes)); err != nil {
		return replay, err
	}
	t, err := rd.trail(id, api.MaxHistoryDepth)
	if err != nil {
		return replay, err
	}
	ancestors := t.Chain[:len(t.Chain)-1]
	contents, sizes, err := rd.contentsThatFit(caller, idsOf(ancestors))
	if err != nil {
		return replay, err
	}
	contents[id] = output
	for _, r := range t.Chain {
		if content, ok := contents[r.ID]; ok && !r.SignsOutput(receipt.Sum(content.Bytes), content.Salt) {
			return replay, errkind.Damaged.Errorf("the retained content of receipt %s is not what the receipt signs: the database was altered or damaged", r.ID)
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

// contentsThatFit reads up to api.MaxReplayBytes of the retained content that the caller may
// see, preferring the last ids. It also returns the size of each such content, whether or not
// it was read.
func (rd *reader) contentsThatFit(caller *auth.Principal, ids []receipt.Hash) (map[receipt.Hash]ledger.Content, map[receipt.Hash]int, error) {
	sizes, err := ledger.ContentSizes(rd.ctx, rd.view.DB, caller, ids)
	if err != nil {
		return nil, nil, err
	}
	var chosen []receipt.Hash
	bytesLeft := api.MaxReplayBytes
	for _, id := range slices.Backward(ids) {
		if size, retained := sizes[id]; retained && size <= bytesLeft {
			chosen = append(chosen, id)
			bytesLeft -= size
		}
	}
	if err := rd.meter.charge(api.MaxReplayBytes - bytesLeft); err != nil {
		return nil, nil, err
	}
	contents, err := ledger.RetainedContents(rd.ctx, rd.view.DB, caller, chosen)
	return contents, sizes, err
}
