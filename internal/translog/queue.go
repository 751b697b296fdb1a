package translog

import (
	"bytes"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// maxRoundBytes bounds the leaves that one round takes. A single row that is larger is still taken
// whole.
const maxRoundBytes = 4 << 20

// A Slot is a transaction's position in the queue of leaves that wait for the sequencer.
type Slot struct {
	tx       *postgres.Tx
	position int64
}

// NextSlot queues the statement that takes a position. The caller must already
// have queued the registry's lock, which orders verdicts and changes, and must
// flush before it calls Enqueue.
func NextSlot(tx *postgres.Tx) *Slot {
	slot := &Slot{tx: tx}
	tx.Queue("SELECT nextval('log_queue_position_seq')").QueryRow(func(row pgx.Row) error { return row.Scan(&slot.position) })
	return slot
}

// Enqueue queues the insertion of the transaction's leaves, as one row. Its MAC
// covers the position, so that the row cannot be moved or passed off as a new one.
func (s *Slot) Enqueue(key rowauth.Key, leaves []Leaf) {
	if len(leaves) == 0 {
		return
	}
	packed := pack(leaves)
	s.tx.Queue("INSERT INTO log_queue (position, leaves, mac) OVERRIDING SYSTEM VALUE VALUES ($1::bigint, $2::bytea, $3::bytea)",
		s.position, packed, key.MAC(rowauth.QueuedLeaves, rowauth.Int(s.position), packed))
}

// A queueReader takes rows off the queue, and keeps the leaves of the authentic ones.
type queueReader struct {
	key   rowauth.Key
	alarm *rowauth.Alarm
	// trustOlderRows accepts rows without a MAC. It is set only while a database is upgraded.
	trustOlderRows bool
}

// taken is what one read of the queue gave.
type taken struct {
	leaves []Leaf
	// minPosition and maxPosition bound the positions of the rows that held the leaves.
	minPosition, maxPosition int64
	// more is set if rows may have been left for another read.
	more bool
}

type queuedRow struct {
	Position int64
	Leaves   []byte
	MAC      []byte
	// Late is set if a later position is already in the tree. Such a row
	// committed after its successor, or is a copy of one that was taken before.
	Late bool
}

// take deletes rows from the queue, and returns their leaves in queue order. It reads from one
// database snapshot, so if it sees a revocation it also sees, ahead of it, every accept that the
// revocation waited for. It skips the rows of transactions before horizon, which earlier reads
// took.
func (q *queueReader) take(ctx context.Context, db postgres.Querier, horizon int64) (*taken, error) {
	rows, _ := db.Query(ctx, `
		WITH queued AS (
			SELECT ctid, sum(length(leaves)) OVER (ORDER BY position) - length(leaves) AS ahead
			FROM log_queue WHERE xid >= $1::bigint::text::xid8
		), taken AS (
			DELETE FROM log_queue WHERE ctid = ANY (ARRAY(SELECT ctid FROM queued WHERE ahead < $2::int)) RETURNING position, leaves, mac
		)
		SELECT position, leaves, mac, position <= coalesce((SELECT max(max_position) FROM log_batches), 0)
		FROM taken ORDER BY position`, horizon, maxRoundBytes)
	queued, err := pgx.CollectRows(rows, pgx.RowToStructByPos[queuedRow])
	if err != nil {
		return nil, fmt.Errorf("reading the log's queue: %w", err)
	}
	result := new(taken)
	size := 0
	for _, row := range queued {
		size += len(row.Leaves)
		genuine, err := q.isGenuine(ctx, db, &row, result)
		if err != nil {
			return nil, err
		}
		if !genuine {
			q.alarm.Raise(rowauth.QueuedLeaves, 1)
			continue
		}
		if len(result.leaves) == 0 {
			result.minPosition = row.Position
		}
		result.maxPosition = row.Position
		result.leaves = append(result.leaves, unpack(row.Leaves)...)
	}
	result.more = size >= maxRoundBytes
	return result, nil
}

// isGenuine reports whether a replica wrote the row, and it is neither in the tree nor among the rows before it.
func (q *queueReader) isGenuine(ctx context.Context, db postgres.Querier, row *queuedRow, before *taken) (bool, error) {
	if row.MAC == nil {
		return q.trustOlderRows, nil
	}
	if !q.key.Valid(row.MAC, rowauth.QueuedLeaves, rowauth.Int(row.Position), row.Leaves) {
		return false, nil
	}
	if len(before.leaves) > 0 && row.Position == before.maxPosition {
		return false, nil
	}
	if !row.Late {
		return true, nil
	}
	firstLeaf := row.Leaves[:bytes.IndexByte(row.Leaves, Terminator)+1]
	var inTree bool
	err := db.QueryRow(ctx, `SELECT EXISTS (SELECT
		FROM (SELECT leaves FROM log_batches WHERE max_position >= $1::bigint AND min_position <= $1::bigint ORDER BY max_position OFFSET 0) AS near
		WHERE position($2::bytea IN leaves) > 0)`, row.Position, firstLeaf).Scan(&inTree)
	if err != nil {
		return false, fmt.Errorf("looking for a queued leaf in the tree: %w", err)
	}
	return !inTree, nil
}

// drain moves the whole queue into the tree. The transaction must hold the sequencer's lock.
func (q *queueReader) drain(ctx context.Context, tx *postgres.Tx, tree *Frontier) error {
	for {
		db, err := tx.Querier(ctx)
		if err != nil {
			return err
		}
		queued, err := q.take(ctx, db, 0)
		if err != nil {
			return err
		}
		appendBatches(tx, q.key, tree, queued)
		if !queued.more {
			return nil
		}
	}
}

// AdoptOlderRows vouches for the leaves that a release without MACs left
// unsigned, by moving the queue into the tree: the new batch's MAC then stands
// for all that came before it. The transaction must have enqueued a leaf of its own.
func (k *Keyring) AdoptOlderRows(ctx context.Context, tx *postgres.Tx, key rowauth.Key) error {
	tx.Queue(takeLock)
	db, err := tx.Querier(ctx)
	if err != nil {
		return err
	}
	size, err := readTreeSize(ctx, db)
	if err != nil {
		return err
	}
	tree, err := loadFrontier(size, storedHashes(ctx, db))
	if err != nil {
		return fmt.Errorf("reading the log's tree: %w", err)
	}
	reader := queueReader{key: key, alarm: k.Alarm, trustOlderRows: true}
	return reader.drain(ctx, tx, &tree)
}
