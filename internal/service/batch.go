package service

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/verify"
)

// A batch is decided a chunk at a time, so that answers flow while it runs,
// and other callers' commits come in between.
const (
	maxChunkLines = 128
	maxChunkCost  = 40 << 20
)

// LineResult is the answer to one line of a batch, or why it has none.
type LineResult struct {
	Answer
	Err error
}

type judgedChunk struct {
	results   []LineResult
	decisions []*decision // nil where the line is not a request
}

// VerifyBatch decides lines as if they were sent one by one, and yields the
// results in order, a chunk at a time. If the caller stops, later lines spend nothing.
func (s *Service) VerifyBatch(ctx context.Context, caller *auth.Principal, lines [][]byte) iter.Seq[[]LineResult] {
	return func(yield func([]LineResult) bool) {
		// The next chunk is judged while this one commits.
		judged, stop := make(chan judgedChunk), make(chan struct{})
		go func() {
			defer close(judged)
			for chunk := range chunks(lines) {
				select {
				case judged <- s.judgeChunk(ctx, caller, chunk):
				case <-stop:
					return
				}
			}
		}()
		defer func() {
			close(stop)
			for range judged { // it must not read lines once we have returned
			}
		}()
		// Once a commit has failed, later lines would be decided out of their order.
		var failure error
		for chunk := range judged {
			failure = s.decideChunk(ctx, caller, chunk, failure)
			if !yield(chunk.results) {
				return
			}
		}
	}
}

func (s *Service) judgeChunk(ctx context.Context, caller *auth.Principal, lines [][]byte) judgedChunk {
	chunk := judgedChunk{make([]LineResult, len(lines)), make([]*decision, len(lines))}
	for i := range lines { // in order, so that the verdicts' ids are
		chunk.decisions[i] = s.newDecision(caller, &submission.Submission{})
	}
	snapshot := s.Registry.Cached()
	s.inParallel(ctx, caller, len(lines), func(i int) {
		sub, err := submission.Parse(lines[i], verify.Act)
		if err == nil {
			chunk.decisions[i].fill(sub)
			err = s.judge(chunk.decisions[i], snapshot)
		}
		if err != nil {
			chunk.results[i].Err, chunk.decisions[i] = err, nil
		}
	})
	return chunk
}

func (s *Service) decideChunk(ctx context.Context, caller *auth.Principal, chunk judgedChunk, failure error) error {
	var decisions []*decision
	for _, d := range chunk.decisions {
		if d != nil {
			decisions = append(decisions, d)
		}
	}
	if failure == nil && len(decisions) > 0 {
		failure = s.decide(ctx, caller, decisions)
	}
	for i, d := range chunk.decisions {
		switch result := &chunk.results[i]; {
		case d == nil:
		case failure != nil:
			result.Err = failure
		default:
			result.Answer, result.Err = s.answer(ctx, caller, d)
			if result.Replayed {
				result.JSON, result.Err = markReplayed(result.JSON)
			}
		}
	}
	return failure
}

// markReplayed adds to a stored verdict what a single request is told in a header.
func markReplayed(stored []byte) ([]byte, error) {
	var verdict api.Verdict
	if err := json.Unmarshal(stored, &verdict); err != nil {
		return nil, fmt.Errorf("read the verdict that a line repeats: %w", err)
	}
	verdict.Replayed = true
	return json.Marshal(&verdict)
}

// InspectBatch is Inspect for each line, yielding results as VerifyBatch does.
func (s *Service) InspectBatch(ctx context.Context, caller *auth.Principal, snapshot *registry.Snapshot, lines [][]byte) iter.Seq[[]LineResult] {
	return func(yield func([]LineResult) bool) {
		for chunk := range chunks(lines) {
			results := make([]LineResult, len(chunk))
			s.inParallel(ctx, caller, len(chunk), func(i int) {
				sub, err := submission.Parse(chunk[i], verify.Inspect)
				if err == nil {
					report := s.Inspect(snapshot, sub)
					results[i].Accepted, results[i].Reason = report.Valid, report.Reason
					results[i].JSON, err = json.Marshal(&report)
				}
				results[i].Err = err
			})
			if !yield(results) {
				return
			}
		}
	}
}

// BatchCost bounds the memory that deciding lines takes: that of the two chunks in hand at once.
func BatchCost(lines [][]byte) (most int64) {
	var previous int64
	for chunk := range chunks(lines) {
		var cost int64
		for _, line := range chunk {
			cost += submission.Cost(line)
		}
		most, previous = max(most, previous+cost), cost
	}
	return most
}

func chunks(lines [][]byte) iter.Seq[[][]byte] {
	return func(yield func([][]byte) bool) {
		for len(lines) > 0 {
			count, cost := 0, int64(0)
			for count < min(len(lines), maxChunkLines) && cost < maxChunkCost {
				cost += submission.Cost(lines[count])
				count++
			}
			if !yield(lines[:count]) {
				return
			}
			lines = lines[count:]
		}
	}
}

func (s *Service) inParallel(ctx context.Context, caller *auth.Principal, count int, work func(i int)) {
	defer s.Telemetry.Span(ctx, "judge").End()
	var (
		next    atomic.Int64
		workers sync.WaitGroup
	)
	for range min(count, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				s.cores.run(caller.Name, func() { work(i) })
			}
		})
	}
	workers.Wait()
}
