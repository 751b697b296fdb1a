package translog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// lockKey names the advisory lock that makes one replica the sequencer. It is "vlog" in ASCII.
const lockKey = "1986817895"

const takeLock = "SELECT pg_advisory_xact_lock(" + lockKey + ")"

// ErrFork means that the database's tree is not one that this replica may sign.
var ErrFork = errors.New("refusing to sign, which would fork the log")

// errBehind is the kind of ErrFork that shows a loss of commits.
var errBehind = errors.New("its log does not extend a checkpoint that a replica had seen")

// stoppedLog is an ErrFork in the words of its continuity.Stop.
type stoppedLog struct{ error }

func (e stoppedLog) Unwrap() []error { return []error{e.error, ErrFork} }

// A sequencer is one replica's turn-taking at the head of the log. It is not for concurrent use.
type sequencer struct {
	*Config
	signer *signer
	guard  *continuity.Guard
	queue  queueReader

	// seen is the largest checkpoint that this replica has signed or read, and seenNote its text.
	seen     tlog.Tree
	seenNote string
	// tree is the frontier that was last checked, when the database stood at checked.
	tree    Frontier
	checked Stored
	signed  int64  // the size of checked's checkpoint
	marked  Stored // what had been checked at the last mark

	// Every transaction before horizon has ended, and its leaves have left the queue.
	horizon  int64
	lockedAt time.Time // when this replica last had the lock

	blockedByForgedBatch bool // so that the alarm counts the batch once
}

func newSequencer(config *Config, signer *signer, alarm *rowauth.Alarm) sequencer {
	return sequencer{Config: config, signer: signer, queue: queueReader{key: rowauth.Derive(signer.private, signer.Name()), alarm: alarm}}
}

// round adds what is queued to the tree and signs it, unless another replica
// is doing so. It reports whether more may be waiting.
//
// A crash before the commit leaves the leaves queued. One after it leaves a
// head that the next round, on any replica, signs. A signature thus never
// exists for a tree that could still be rolled back.
func (s *sequencer) round(ctx context.Context) (more bool, err error) {
	var (
		locked  bool
		horizon int64
		tree    Frontier
		stop    error
	)
	err = s.guard.Transact(ctx, s.Pool, func(tx *postgres.Tx, continuous *continuity.Check) error {
		tx.Queue(`SELECT pg_try_advisory_xact_lock(` + lockKey + `), pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
			set_config('idle_in_transaction_session_timeout', '1500ms', true)`).
			QueryRow(func(row pgx.Row) error { return row.Scan(&locked, &horizon, nil) })
		db, err := tx.Querier(ctx)
		if err != nil {
			return err
		}
		if continuous.Err() == nil {
			err = s.check(ctx, db)
		}
		if errors.Is(err, errBehind) {
			continuous.Record(errBehind.Error())
		}
		if stop = continuous.Err(); stop != nil {
			return nil
		}
		if err != nil {
			return err
		}
		if s.checked != s.marked { // so that verdicts insist on other replicas' leaves too
			continuous.Mark()
		}
		if !locked {
			return nil
		}
		if horizon < s.horizon { // this is another server than before
			s.horizon = 0
		}
		queued, err := s.queue.take(ctx, db, s.horizon)
		if err != nil {
			return err
		}
		more = queued.more
		tree = s.tree
		appendBatches(tx, s.queue.key, &tree, queued)
		if tree.Size() > s.signed { // what gets signed must be on the standby
			continuous.Mark()
		}
		return nil
	})
	if err == nil && continuity.IsStop(stop) {
		err = stoppedLog{stop}
	}
	if err = cmp.Or(err, stop); err != nil {
		s.horizon = 0
		return false, err
	}
	if s.marked = s.checked; !locked {
		return false, s.evictStalled(ctx)
	}
	if s.lockedAt = time.Now(); !more {
		s.horizon = horizon
	}
	if tree.Size() == s.signed {
		return more, nil
	}
	return more, s.sign(ctx, &tree)
}

// check loads the database's tree, if that extends both its own newest
// checkpoint and the last that this replica saw.
func (s *sequencer) check(ctx context.Context, db postgres.Querier) error {
	stored, err := ReadStored(ctx, db)
	if err != nil || stored == s.checked && stored.Checkpoint != "" {
		return err
	}
	newest, checkpointErr := s.signer.Open(stored.Checkpoint)
	if checkpointErr == nil && stored.Size > newest.N {
		if removed, err := s.discardForgedBatches(ctx, db, max(newest.N, s.seen.N)); err != nil {
			return err
		} else if removed {
			return s.check(ctx, db)
		}
	}
	s.blockedByForgedBatch = false
	hashes := storedHashes(ctx, db)
	tree, err := loadFrontier(stored.Size, hashes)
	if err == nil {
		err = checkExtends(tree.Head(), s.seen, hashes)
	}
	if err = asFork(err); errors.Is(err, ErrFork) && s.seen.N > 0 {
		return errors.Join(err, errBehind)
	} else if err != nil {
		return err
	}
	if checkpointErr != nil {
		return fmt.Errorf("%w: in the database, %w", ErrFork, checkpointErr)
	}
	if err := checkExtends(tree.Head(), newest, hashes); err != nil {
		return asFork(err)
	}
	s.tree, s.checked, s.signed = tree, stored, newest.N
	if newest.N >= s.seen.N {
		s.seen, s.seenNote = newest, stored.Checkpoint
	}
	return nil
}

func checkExtends(head, earlier tlog.Tree, hashes tlog.HashReader) error {
	if earlier.N == 0 || earlier == head {
		return nil
	}
	if earlier.N < head.N {
		proof, err := tlog.ProveTree(head.N, earlier.N, hashes)
		if err != nil || tlog.CheckTree(proof, head.N, head.Hash, earlier.N, earlier.Hash) == nil {
			return err
		}
	}
	return fmt.Errorf("%w: the database's tree of %d leaves does not extend the checkpoint of %d", ErrFork, head.N, earlier.N)
}

func asFork(err error) error {
	if errors.Is(err, errMissingHashes) {
		return fmt.Errorf("%w: %w", ErrFork, err)
	}
	return err
}

func (s *sequencer) sign(ctx context.Context, tree *Frontier) error {
	head := tree.Head()
	note, err := s.signer.checkpoint(head)
	if err != nil {
		return err
	}
	s.seen, s.seenNote = head, note // the signature counts from now, whether or not it gets stored
	s.tree, s.checked, s.signed = *tree, Stored{head.N, note}, head.N
	_, err = s.Pool.Exec(ctx, insertCheckpoint, head.N, note)
	return err
}

// evictStalled is for a holder of the lock that was cut off in mid-message.
func (s *sequencer) evictStalled(ctx context.Context) error {
	if time.Since(s.lockedAt) < time.Second {
		return nil
	}
	return postgres.EvictStalled(ctx, s.Pool, lockKey, 2*time.Second)
}
