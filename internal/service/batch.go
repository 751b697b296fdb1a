package service

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/verify"
)

// A batch is decided one chunk at a time, so that answers are streamed while it runs and other
// callers can commit between its chunks.
const (
	maxChunkLines = 128
	maxChunkCost  = 40 << 20
	// maxAncestorsCost is the same for the ancestors that a chunk's lines name.
	maxAncestorsCost = 8 << 20
)

// LineResult is the answer to one line of a batch, or the error that prevented one.
type LineResult struct {
	Answer
	Err error
}

// A judgedChunk is a part of a batch that has been through the stateless checks. Both slices
// have one entry for each line.
type judgedChunk struct {
	results   []LineResult
	decisions []*decision // nil where the line is not a request
}

// VerifyBatch decides lines as if they had been sent one by one, and yields the results in
// order, one chunk at a time. If the caller stops iterating, later lines spend nothing. If a
// commit fails, every later request in the batch gets the same error.
func (s *Service) VerifyBatch(ctx context.Context, caller *auth.Principal, lines [][]byte, reserve Reserver) iter.Seq[[]LineResult] {
	return func(yield func([]LineResult) bool) {
		// The next chunk is judged while this one commits.
		judged, stop := make(chan judgedChunk), make(chan struct{})
		go func() {
			defer close(judged)
			for chunk := range s.judgeLines(ctx, caller, lines, reserve) {
				select {
				case judged <- chunk:
				case <-stop:
					return
				}
			}
		}()
		defer func() {
			close(stop)
			for range judged { // Wait for the goroutine, which must not read lines after we return.
			}
		}()
		// After a failed commit nothing more is committed, because later lines would be
		// decided out of order.
		var failure error
		for chunk := range judged {
			failure = s.decideChunk(ctx, caller, chunk, failure)
			if !yield(chunk.results) {
				return
			}
		}
	}
}

// judgeLines yields the lines in chunks that have been through the stateless checks. Lines are
// parsed and judged in parallel. The ancestors that they name may be far larger than the lines, so
// a chunk also ends when those cost maxAncestorsCost.
func (s *Service) judgeLines(ctx context.Context, caller *auth.Principal, lines [][]byte, reserve Reserver) iter.Seq[judgedChunk] {
	return func(yield func(judgedChunk) bool) {
		loader := &ancestorLoader{service: s, caller: caller, reserve: reserve}
		for lines := range chunks(lines) {
			subs := make([]*submission.Submission, len(lines))
			results := make([]LineResult, len(lines))
			s.inParallel(ctx, caller, "parse", results, func(i int) (result LineResult) {
				subs[i], result.Err = submission.Parse(lines[i], verify.Act)
				return result
			})
			for len(subs) > 0 {
				loader.startChunk()
				chunk := s.judgeChunk(ctx, loader, subs, results)
				if !yield(chunk) {
					return
				}
				count := len(chunk.results)
				clear(subs[:count]) // They keep their ancestors alive.
				subs = subs[count:]
				results = results[count:]
			}
		}
	}
}

// judgeChunk runs the stateless checks on as many of subs as fit in a chunk, and on at least one.
// parsed has the error of each line that is not a request.
func (s *Service) judgeChunk(ctx context.Context, loader *ancestorLoader, subs []*submission.Submission, parsed []LineResult) (chunk judgedChunk) {
	// This loop is sequential, so that verdict ids follow the order of the lines.
	for i := 0; i < len(subs) && loader.cost < maxAncestorsCost; i++ {
		d, result := s.newDecision(loader.caller), parsed[i]
		var named *ancestors
		// After a failure nothing more is judged, because later lines would be decided out of order.
		result.Err = cmp.Or(result.Err, loader.failure)
		if result.Err == nil {
			named, result.Err = loader.complete(ctx, subs[i])
		}
		if result.Err == nil {
			d.fill(subs[i], named)
		}
		chunk.decisions = append(chunk.decisions, d)
		chunk.results = append(chunk.results, result)
	}
	snapshot := s.Registry.Cached()
	s.inParallel(ctx, loader.caller, "judge", chunk.results, func(i int) LineResult {
		if chunk.results[i].Err != nil {
			return chunk.results[i]
		}
		return LineResult{Err: s.judge(chunk.decisions[i], snapshot)}
	})
	for i, result := range chunk.results {
		if result.Err != nil {
			chunk.decisions[i] = nil
		}
	}
	return chunk
}

// decideChunk commits a chunk and fills in its results. If failure, the error of an earlier
// chunk, is set, it commits nothing. It returns the failure to pass to the next chunk.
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

// markReplayed sets the replayed member of a stored verdict. A single request gets this fact
// in a header, but a line of a batch has no headers.
func markReplayed(stored []byte) ([]byte, error) {
	var verdict api.Verdict
	if err := json.Unmarshal(stored, &verdict); err != nil {
		return nil, errkind.Damaged.Errorf("the stored verdict that this line repeats is damaged: %v", err)
	}
	verdict.Replayed = true
	return json.Marshal(&verdict)
}

// InspectBatch calls InspectOne on each line, and yields the results in order, one chunk at a
// time.
func (s *Service) InspectBatch(ctx context.Context, caller *auth.Principal, snapshot *registry.Snapshot, lines [][]byte) iter.Seq[[]LineResult] {
	return func(yield func([]LineResult) bool) {
		for chunk := range chunks(lines) {
			results := make([]LineResult, len(chunk))
			s.inParallel(ctx, caller, "judge", results, func(i int) LineResult {
				return s.inspectLine(caller, snapshot, chunk[i])
			})
			if !yield(results) {
				return
			}
		}
	}
}

func (s *Service) inspectLine(caller *auth.Principal, snapshot *registry.Snapshot, line []byte) LineResult {
	sub, err := submission.Parse(line, verify.Inspect)
	if err != nil {
		return LineResult{Err: err}
	}
	report, err := s.InspectOne(caller, snapshot, sub)
	if err != nil {
		return LineResult{Err: err}
	}
	encoded, err := json.Marshal(&report)
	return LineResult{Answer: Answer{Accepted: report.Valid, Reason: report.Reason, JSON: encoded}, Err: err}
}

// BatchCost returns an upper bound, in bytes, on the working memory needed to decide lines,
// apart from the ancestors that they name. Two chunks are in memory at once: one commits
// while the next is judged.
func BatchCost(lines [][]byte) (most int64) {
	var previous int64
	for chunk := range chunks(lines) {
		var cost int64
		for _, line := range chunk {
			cost += submission.Cost(line)
		}
		most = max(most, previous+cost)
		previous = cost
	}
	return most
}

// AncestorsCost returns the working memory that a batch should reserve from its start for the
// ancestors that its lines name. It covers two chunks and the reading of one accept, unless a chain
// takes megabytes. If batches acquired it bit by bit, each could be left waiting for the others.
func AncestorsCost(body []byte) int64 {
	if !bytes.Contains(body, []byte(`"ancestors"`)) {
		return 0
	}
	return 2*maxAncestorsCost + api.MaxBodyBytes
}

// chunks splits lines into consecutive parts, each ending at maxChunkLines or maxChunkCost.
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

// inParallel sets each of results to what work returns for its index. Each call runs in a CPU
// slot, and inParallel waits for all of them, which it traces under the name step.
func (s *Service) inParallel(ctx context.Context, caller *auth.Principal, step string, results []LineResult, work func(i int) LineResult) {
	count := len(results)
	defer s.Telemetry.Span(ctx, step).End()
	var (
		next    atomic.Int64
		workers sync.WaitGroup
	)
	for range min(count, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				s.cpu.run(caller.Name, func() { results[i] = recovering(work, i) })
			}
		})
	}
	workers.Wait()
}

// recovering turns a panic into the error of its line. The HTTP server recovers only in a
// request's own goroutine, so a panic in a worker would otherwise end the process.
func recovering(work func(i int) LineResult, i int) (result LineResult) {
	defer func() {
		if cause := recover(); cause != nil {
			result = LineResult{Err: fmt.Errorf("panic while judging a line: %v\n%s", cause, debug.Stack())}
		}
	}()
	return work(i)
}
