// Package service judges requests, and commits what it decided.
//
// A request is judged in its caller's goroutine, against the cached registry.
// It then queues for a transaction that confirms the registry, runs check 13
// and records the verdict. Nothing is answered before that has committed.
package service

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/telemetry"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
)

// signatureTableBytes bounds the precomputed tables of busy keys.
const signatureTableBytes = 160 << 20

// Config is what a service needs.
type Config struct {
	// Pool is for commits alone, so that no other work can starve them. It needs Committers connections.
	Pool     *pgxpool.Pool
	Registry *registry.Registry
	Limits   verify.Limits
	Log      *slog.Logger
	// Telemetry may be nil.
	Telemetry *telemetry.Telemetry
	// Now replaces time.Now if it is set.
	Now func() time.Time
}

// Service is one replica's verifier.
type Service struct {
	Config
	// Verifier is the predicate with this replica's limits and caches.
	Verifier *verify.Verifier

	clock      ledger.Clock
	cores      *cpuSlots
	queue      *queue
	committers sync.WaitGroup
}

// Start returns a running service.
func Start(config Config) *Service {
	if config.Now == nil {
		config.Now = time.Now
	}
	s := &Service{Config: config, cores: newCPUSlots(runtime.GOMAXPROCS(0))}
	s.queue = newQueue(s.cores.contended)
	s.Verifier = &verify.Verifier{Limits: config.Limits, Signatures: sigcheck.New(signatureTableBytes), Memo: new(verify.Memo)}
	s.clock.Now = config.Now
	for range Committers {
		s.committers.Go(s.runCommitter)
	}
	return s
}

// Stop commits what is queued, and refuses the rest.
func (s *Service) Stop() {
	s.queue.close()
	s.committers.Wait()
}

// ErrUnauthorized is the problem for a token that is missing, unknown, deleted or expired.
var ErrUnauthorized = registry.ErrUnauthorized

// Answer is the outcome of one request that was decided.
type Answer struct {
	// Accepted is also true for a valid inspection and a deposit that was taken.
	Accepted bool
	// Replayed marks an earlier accept, given again under its idempotency key.
	Replayed bool
	// JSON is an api.Verdict, api.Report or api.Deposited.
	JSON []byte
	// Reason is that of a rejection.
	Reason api.Reason
}

// Submit decides a verification or a deposit, and returns once that is durable.
// After an error that is not an *api.Problem, the outcome is unknown.
func (s *Service) Submit(ctx context.Context, caller *auth.Principal, sub *submission.Submission) (Answer, error) {
	d := s.newDecision(caller, sub)
	if err := s.judgeAll(ctx, caller, []*decision{d}); err != nil {
		return Answer{}, err
	}
	if err := s.decide(ctx, caller, []*decision{d}); err != nil {
		return Answer{}, err
	}
	return s.answer(ctx, caller, d)
}

// Compute runs a step that only computes, in the caller's turn for a core. It must not be nested.
func (s *Service) Compute(ctx context.Context, caller *auth.Principal, step string, compute func()) {
	defer s.Telemetry.Span(ctx, step).End()
	s.cores.run(caller.Name, compute)
}

func (s *Service) judgeAll(ctx context.Context, caller *auth.Principal, decisions []*decision) (err error) {
	s.Compute(ctx, caller, "judge", func() {
		snapshot := s.Registry.Cached()
		for i := 0; i < len(decisions) && err == nil; i++ {
			err = s.judge(decisions[i], snapshot)
		}
	})
	return err
}

// maxJudgements bounds how often a request is judged again because a key or
// policy that it rests on changed before it could commit.
const maxJudgements = 8

// decide commits decisions that have been judged, in their order.
func (s *Service) decide(ctx context.Context, caller *auth.Principal, decisions []*decision) error {
	for range maxJudgements {
		span := s.Telemetry.Span(ctx, "commit")
		err := s.queue.submit(ctx, caller, decisions)
		span.End()
		if !errors.Is(err, errStale) {
			return err
		}
		if err := s.judgeAll(ctx, caller, decisions); err != nil {
			return err
		}
	}
	return errkind.Unavailable.Errorf("the keys of this chain keep changing: nothing was spent, so try again")
}

// Inspect runs checks 1 to 12 against a fresh snapshot. It records and spends nothing.
func (s *Service) Inspect(snapshot *registry.Snapshot, sub *submission.Submission) api.Report {
	request := verify.Request{Purpose: verify.Inspect, Bundle: sub.Bundle, Outputs: sub.Outputs, Expect: sub.Expect, Now: s.Now().UTC()}
	if sub.At != nil {
		request.Now = *sub.At
	}
	result := s.Verifier.Judge(&request, snapshot)
	return result.Report(sub.Bundle)
}
