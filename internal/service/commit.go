package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/replaystore"
	"github.com/verifierd/verifierd/internal/translog"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/internal/verify"
)

const (
	// Committers is how many transactions are in flight: one can work while the other waits for the disk.
	Committers = 2
	// commitTimeout bounds the wait for a database that does not answer.
	commitTimeout = 10 * time.Second
	// maxAttempts bounds the transactions for a group whose state keeps expiring under it.
	maxAttempts = 4
)

// errStale means that a key or policy changed after the job was judged. Nothing of it was committed.
var errStale = errors.New("the registry changed")

func (s *Service) runCommitter() {
	for group := s.queue.take(); group != nil; group = s.queue.take() {
		s.commit(group)
		s.queue.finish()
	}
}

// commit answers every job of the group.
func (s *Service) commit(group []*job) {
	start, size := time.Now(), 0
	// A caller that has gone away spends nothing.
	group = slices.DeleteFunc(group, func(j *job) bool {
		err := j.ctx.Err()
		if err == nil && start.Sub(j.queued) > maxQueueTime {
			err = errOverloaded
		}
		if err != nil {
			j.done <- err
		}
		return err != nil
	})
	if len(group) == 0 {
		return
	}
	for _, j := range group {
		size += len(j.decisions)
	}
	err := s.transact(group)
	s.Telemetry.Commit(size, time.Since(start), err)
	if err != nil && len(group) > 1 && postgres.BadData(err) {
		// One job may be to blame, and must not fail its neighbours.
		s.commit(slices.Clone(group[:len(group)/2]))
		s.commit(group[len(group)/2:])
		return
	}
	for _, j := range group {
		if err != nil {
			j.done <- err
		} else {
			j.done <- j.refusal
		}
	}
}

// transact is the one transaction. A crash before its commit leaves nothing
// behind. A crash after it leaves verdicts that were never answered, which a
// retry under the same idempotency key gets.
func (s *Service) transact(group []*job) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	spends := spendsOf(group)
	for range maxAttempts {
		var reservation *replaystore.Reservation
		err = s.Registry.Guard.Transact(ctx, s.Pool, func(tx *postgres.Tx, continuous *continuity.Check) error {
			held := s.Registry.Hold(tx)
			slot := translog.NextSlot(tx)
			reservation = replaystore.Reserve(tx, spends)
			snapshot, err := held(ctx)
			if err = cmp.Or(err, continuous.Err()); err != nil {
				return err
			}
			state, err := reservation.Load(ctx, tx)
			if err != nil {
				return err
			}
			decided, err := s.concludeGroup(group, snapshot, state)
			if err != nil {
				return err
			}
			reservation.Settle(tx)
			store(tx, slot, snapshot.RowKeys().Current(), decided)
			continuous.Mark()
			return nil
		})
		var obstacle error
		switch {
		case errors.Is(err, replaystore.ErrRetry):
			obstacle = reservation.Release(ctx, s.Pool)
		case errors.Is(err, registry.ErrRolledBack):
			obstacle = s.Registry.ReapplyRevocations(ctx)
		default:
			return err
		}
		if obstacle != nil {
			return obstacle
		}
	}
	return err
}

func spendsOf(group []*job) (spends []*verify.Spend) {
	for _, j := range group {
		for _, d := range j.decisions {
			if d.spend != nil {
				spends = append(spends, d.spend)
			}
		}
	}
	return spends
}

// concludeGroup runs check 13 on each job that the registry still supports.
func (s *Service) concludeGroup(group []*job, snapshot *registry.Snapshot, state *verify.State) (decided []*decision, err error) {
	now := s.Now()
	for _, j := range group {
		j.refusal = nil
		switch {
		case snapshot.Token(j.caller.TokenID, now) == nil:
			j.refusal = registry.ErrUnauthorized
		case slices.ContainsFunc(j.decisions, func(d *decision) bool { return !d.holdsIn(snapshot) }):
			j.refusal = errStale
		default:
			decided = append(decided, j.decisions...)
		}
	}
	for _, d := range decided {
		if err := s.conclude(d, state); err != nil {
			return nil, err
		}
	}
	return decided, nil
}

// store queues everything that the decisions leave behind, besides replay state.
func store(tx *postgres.Tx, slot *translog.Slot, key rowauth.Key, decided []*decision) {
	var (
		verdicts  []*ledger.Verdict
		leaves    []translog.Leaf
		contents  []ledger.Content
		documents []search.Document
	)
	for _, d := range decided {
		switch {
		case d.final == nil:
		case d.final.verdict != nil:
			verdicts, leaves = append(verdicts, d.final.verdict), append(leaves, d.final.leaf)
		case d.final.deposit != nil:
			ledger.AppendDeposit(tx, d.final.deposit)
		}
		if d.final != nil {
			documents = append(documents, d.final.document)
		}
		contents = append(contents, d.contents()...)
	}
	ledger.Retain(tx, contents)
	ledger.AppendVerdicts(tx, key, verdicts)
	slot.Enqueue(key, leaves)
	search.Enqueue(tx, documents)
}
