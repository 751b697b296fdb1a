package translog

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
)

// A restored tree grows differently from the one that was lost, so it continues under a new name.
// Renaming needs the private key, because a replica accepts a name only with a checkpoint that was
// signed under it.

// Rename queues the statements that give the log a new name, and returns the new public key. It
// fails if the tree does not match its checkpoint.
func (k *Keyring) Rename(ctx context.Context, tx *postgres.Tx) (*Key, error) {
	tx.Queue(takeLock)
	db, err := tx.Querier(ctx)
	if err != nil {
		return nil, err
	}
	former, err := ReadKey(ctx, db)
	if err != nil {
		return nil, err
	}
	s := newSequencer(nil, &signer{former, k.private}, k.Alarm)
	err = s.check(ctx, db, true)
	if errors.Is(err, ErrFork) {
		return nil, errkind.Damaged.Errorf("the restored log does not match its own checkpoint: run verifierd audit, and restore another backup")
	}
	if err != nil {
		return nil, err
	}
	// The queue's rows are authenticated under the former name, which no sequencer will accept again.
	if err := s.queue.drain(ctx, tx, &s.tree); err != nil {
		return nil, err
	}
	next, err := newSigner(newName(), k.private)
	if err != nil {
		return nil, err
	}
	// Signing before the commit is safe here: if it fails, the name is never used again.
	checkpoint, err := next.checkpoint(s.tree.Head())
	tx.Queue(`WITH named AS (INSERT INTO log_identity (restores, verifier_key) SELECT max(restores) + 1, $1::text FROM log_identity RETURNING restores)
		INSERT INTO log_checkpoints (size, note, restores) SELECT $2::bigint, $3::text, restores FROM named`, next.String(), s.tree.Size(), checkpoint)
	return next.Key, err
}

// OpenUnderAnyName is like Open, but accepts a checkpoint that this key signed under any name. A
// log has a different name before and after each restore.
func (k *Key) OpenUnderAnyName(checkpoint string) (tlog.Tree, error) {
	origin, _, _ := strings.Cut(checkpoint, "\n")
	if renamed, err := namedKey(origin, k.public()); err == nil {
		k = renamed
	}
	return k.Open(checkpoint)
}
