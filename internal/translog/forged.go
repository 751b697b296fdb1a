package translog

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

var errForgedBatch = fmt.Errorf("%w: the tree ends with a batch of leaves that no replica wrote; "+
	"start one replica as the database's owner, which removes it", ErrFork)

// batchFields lists what a batch's MAC covers. The hashes tie it to the leaves before it.
func batchFields(first, count int64, leaves, hashes []byte) [][]byte {
	return [][]byte{rowauth.Int(first), rowauth.Int(count), leaves, hashes}
}

// authenticSize returns the size up to which the tree is known to be authentic: the
// end of its last batch if a replica wrote that, and otherwise the signed size. A
// replica adds a batch only to a tree that it has checked, so the last batch vouches
// for all before it.
//
// The caller must load the tree at this size, and not at one that it read earlier,
// because a forged batch can be added or removed between any two statements.
// Only the holder of the sequencer's lock deletes forged batches.
func (s *sequencer) authenticSize(ctx context.Context, db postgres.Querier, signed int64, locked bool) (int64, error) {
	for {
		var (
			first, count        int64
			leaves, hashes, mac []byte
			mayDelete           bool
		)
		err := db.QueryRow(ctx, `SELECT first_leaf, leaf_count, leaves, hashes, mac, has_table_privilege('log_batches', 'DELETE')
			FROM log_batches WHERE first_leaf >= $1::bigint ORDER BY first_leaf DESC LIMIT 1`, signed).
			Scan(&first, &count, &leaves, &hashes, &mac, &mayDelete)
		if errors.Is(err, pgx.ErrNoRows) {
			return signed, nil
		}
		if err != nil {
			return 0, fmt.Errorf("reading the log's last batch: %w", err)
		}
		if s.queue.key.Valid(mac, rowauth.LogBatch, batchFields(first, count, leaves, hashes)...) {
			return first + count, nil
		}
		if mayDelete && !locked {
			return signed, nil
		}
		if !s.blockedByForgedBatch {
			s.queue.alarm.Raise(rowauth.LogBatch, 1)
		}
		// The replicas' role must not be able to delete a batch: it could remove
		// one between its commit and its signature, and so have two trees signed.
		s.blockedByForgedBatch = !mayDelete
		if !mayDelete {
			return 0, errForgedBatch
		}
		statements := new(pgx.Batch)
		statements.Queue("SELECT set_config('verifierd.dropping', 'log_batches', true)") // lifts the insert-only trigger
		statements.Queue("DELETE FROM log_batches WHERE first_leaf = $1::bigint AND mac IS NOT DISTINCT FROM $2::bytea", first, mac)
		if err := db.SendBatch(ctx, statements).Close(); err != nil {
			return 0, fmt.Errorf("removing a forged batch from the log: %w", err)
		}
	}
}
