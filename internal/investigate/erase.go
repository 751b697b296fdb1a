package investigate

import (
	"context"
	"fmt"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// Erase deletes the caller's copy of a receipt's retained content, or every copy if the caller
// is an admin. If there is none, it returns errkind.NotFound and records nothing. The API and
// the console both erase through this method, so every erasure is journalled.
func (inv *Investigator) Erase(ctx context.Context, caller *auth.Principal, id receipt.Hash) error {
	if err := auth.Consumers.Authorize(caller); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, inv.TimeLimit)
	defer cancel()
	erase := func(tx *postgres.Tx) error {
		erased := ledger.Erase(tx, caller, id)
		if err := tx.Flush(ctx); err != nil {
			return fmt.Errorf("erase the content of receipt %s: %w", id, err)
		}
		if erased.Copies == 0 {
			return errkind.NotFound.Errorf("nothing was erased: no content of receipt %s is retained for this caller. It was never retained, was erased already, or is another consumer's", id)
		}
		return inv.Registry.JournalErasure(ctx, tx, caller, id, *erased.LatestKeptAt)
	}
	if auth.Admins.Allows(caller) {
		return inv.Registry.Note(ctx, registry.By(caller), api.ContentErasedAction, id.String(), erase)
	}
	return inv.Registry.Act(ctx, registry.By(caller), erase)
}
