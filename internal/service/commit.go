package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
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
	// Committers is how many transactions can be in flight. With two, one can work while the
	// other waits for the disk.
	Committers = 2
	// Readers is how many stored verdicts can be read at once, for retries and for named ancestors.
	Readers = 2
	// commitTimeout bounds the wait for a database that does not answer.
	commitTimeout = 10 * time.Second
	// maxAttempts bounds how many transactions are tried for one group, for example when its
	// replay state keeps expiring while it is read.
	maxAttempts = 4
)

// errStale means that a key, deployer setting or policy changed after the job was judged, and
// that none of the job was committed. Service.decide handles it, so callers never see it.
var errStale = errors.New("the registry changed")

func (s *Service) runCommitter() {
	for group := s.queue.take(); group != nil; group = s.queue.take() {
		s.commit(group)
		s.queue.finish()
	}
}

// commit commits a group of jobs, and sends each job its outcome.
func (s *Service) commit(group []*job) {
	start := time.Now()
	// Drop the jobs whose callers have gone away or have waited too long, so that they spend
	// nothing.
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
	size := 0
	for _, j := range group {
		size += len(j.decisions)
	}
	err := s.transact(group)
	s.Telemetry.Commit(size, time.Since(start), err)
	if err != nil && len(group) > 1 && postgres.BadData(err) {
		// PostgreSQL refused some of the data. Split the group, so that only the job at fault
		// fails.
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

// transact runs the group's transaction, and retries it after the failures that it can repair.
// A crash before the commit leaves nothing behind. A crash after the commit leaves verdicts
// that were never answered, which a retry with the same idempotency key receives.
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
			intact := findNamedVerdicts(tx, group)
			snapshot, err := held(ctx)
			if err := cmp.Or(err, continuous.Err()); err != nil {
				return err
			}
			state, err := reservation.Load(ctx, tx)
			if err != nil {
				return err
			}
			decided, err := s.concludeGroup(group, snapshot, state, intact)
			if err != nil {
				return err
			}
			reservation.Settle(tx)
			store(tx, slot, snapshot.RowKeys().Current(), decided)
			continuous.Mark()
			return nil
		})
		switch {
		case errors.Is(err, replaystore.ErrRetry):
			if err := reservation.Release(ctx, s.Pool); err != nil {
				return err
			}
		case errors.Is(err, registry.ErrRolledBack):
			if err := s.Registry.ReapplyRevocations(ctx); err != nil {
				return fmt.Errorf("reapply revocations after a rollback: %w", err)
			}
		case err != nil:
			return fmt.Errorf("commit a group of requests: %w", err)
		default:
			return nil
		}
	}
	return errkind.Unavailable.Errorf("%v: nothing was spent, so try again", err)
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

// concludeGroup runs the replay check on the jobs whose token and keys are still valid in
// snapshot, and returns their decisions. It sets the refusal of every other job.
func (s *Service) concludeGroup(group []*job, snapshot *registry.Snapshot, state *verify.State, intact map[uuid.UUID]bool) (decided []*decision, err error) {
	now := s.Now()
	for _, j := range group {
		j.refusal = nil
		switch {
		case !snapshot.Authorizes(j.caller, now):
			j.refusal = auth.ErrUnauthenticated
		case slices.ContainsFunc(j.decisions, func(d *decision) bool { return !d.holdsIn(snapshot) }):
			j.refusal = errStale
		default:
			decided = append(decided, j.decisions...)
		}
	}
	for _, d := range decided {
		if err := s.conclude(d, state, intact); err != nil {
			return nil, err
		}
		s.chargeRejection(d, now)
	}
	return decided, nil
}

// store queues the writes for the decisions: verdicts, deposits, retained content, log leaves
// and search documents. The reservation writes the replay state.
func store(tx *postgres.Tx, slot *translog.Slot, key rowauth.Key, decided []*decision) {
	var (
		verdicts  []*ledger.Verdict
		deposits  []*ledger.Deposit
		leaves    []translog.Leaf
		contents  []ledger.Content
		documents []search.Document
	)
	for _, d := range decided {
		switch {
		case d.final == nil:
		case d.final.verdict != nil:
			verdicts = append(verdicts, d.final.verdict)
			leaves = append(leaves, d.final.leaf)
		case d.final.deposit != nil:
			deposits = append(deposits, d.final.deposit)
		}
		if d.final != nil {
			documents = append(documents, d.final.document)
		}
		contents = append(contents, d.contents()...)
	}
	ledger.Retain(tx, contents)
	ledger.Append(tx, key, verdicts, deposits)
	slot.Enqueue(key, leaves)
	search.Enqueue(tx, documents)
}
