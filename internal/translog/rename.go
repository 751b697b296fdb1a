package translog

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/verifierd/verifierd/internal/postgres"
)

// A restored tree grows differently from the one that was lost, so it goes on
// under a new name. That takes the private key: a replica follows a name only
// from a checkpoint that was signed under it.

// Rename queues what gives the log a new name, and returns its key.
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
	if err := s.check(ctx, db); errors.Is(err, ErrFork) {
		return nil, errors.New("the restored log does not match its own checkpoint: run verifierd audit, and restore another backup")
	} else if err != nil {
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

// OpenUnderAnyName is Open for a checkpoint that may be from before or after a restore.
func (k *Key) OpenUnderAnyName(checkpoint string) (tlog.Tree, error) {
	origin, _, _ := strings.Cut(checkpoint, "\n")
	if renamed, err := namedKey(origin, k.public()); err == nil {
		k = renamed
	}
	return k.Open(checkpoint)
}
