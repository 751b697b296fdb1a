package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/textfile"
)

// ErrBatchStopped is wrapped by the error that ends a batch early. The request for which
// it is yielded, and all later ones, have no answer and may or may not have been spent.
var ErrBatchStopped = errors.New("the batch stopped")

// partBytes is the size at which a batch is split. It is well below the service's limit,
// so that resending a part is cheap.
const partBytes = 8 << 20

// VerifyBatch yields what [Client.Verify] would return for each request, in order. It
// splits a list of any length to fit the service's limits. After a failure it resends only
// the requests that have no answer. Once a part has had a segment accepted, later parts send
// the rest of that stream as a [Sequence] does.
//
// The service decides requests before the loop reaches them, so give them idempotency keys
// if you may leave the loop early. An accept with Repeated set is an earlier verdict given
// again; do not count it as a new one.
func (c *Client) VerifyBatch(ctx context.Context, requests []api.Request) iter.Seq2[*Accept, error] {
	return func(yield func(*Accept, error) bool) {
		var known *knownChain // the last segment that was sent whole and accepted
		prepare := func(request api.Request) batchLine { return newBatchLine(withIdempotencyKey(request), known) }
		read := func(answer []byte, line *batchLine) (*Accept, error) {
			accept, err := readAccept(answer, line.request.Bundle, line.named, false)
			if err == nil && accept.Segment != nil && line.named == nil && line.request.Ancestors == nil {
				known = remember(line.request.Bundle, accept)
			}
			return accept, err
		}
		batch(ctx, c, "/verify/batch", requests, prepare, read)(yield)
	}
}

// InspectBatch yields what [Client.Inspect] would return for each request, in order. It
// splits and resends the list as [Client.VerifyBatch] does.
func (c *Client) InspectBatch(ctx context.Context, requests []api.Request) iter.Seq2[*api.Report, error] {
	prepare := func(request api.Request) batchLine { return newBatchLine(request, nil) }
	read := func(answer []byte, line *batchLine) (*api.Report, error) {
		return readReport(answer, line.request.Bundle)
	}
	return batch(ctx, c, "/inspect/batch", requests, prepare, read)
}

// A batchLine is a request that awaits its answer.
type batchLine struct {
	request api.Request
	text    []byte
	named   *knownChain // the chain that text names in place of the request's ancestors, or nil
	err     error       // why it cannot be sent
}

// newBatchLine encodes a request, without its ancestors if known has them. known may be nil.
func newBatchLine(request api.Request, known *knownChain) batchLine {
	line := batchLine{request: request}
	sent, isShort := known.shorten(request)
	if isShort {
		line.named = known
	}
	line.text, line.err = encode(sent)
	return line
}

// A batchRun is the state of one batch call. pending holds the lines of the current part
// that have no answer yet.
type batchRun[T any] struct {
	*Client
	path    string
	read    func(answer []byte, line *batchLine) (*T, error)
	yield   func(*T, error) bool
	pending []batchLine
}

var (
	errLoopLeft  = errors.New("the caller left its loop")
	errSendWhole = errors.New("the service does not know the ancestors that a line names")
)

func batch[T any](ctx context.Context, c *Client, path string, requests []api.Request,
	prepare func(api.Request) batchLine, read func([]byte, *batchLine) (*T, error),
) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		requests := slices.Clone(requests)
		run := batchRun[T]{Client: c, path: path, read: read, yield: yield}
		size := 0
		for i := 0; i < len(requests); i++ {
			request := requests[i]
			line := prepare(request)
			run.pending = append(run.pending, line)
			size += len(line.text)
			if i < len(requests)-1 && len(run.pending) < api.MaxBatchLines && size < partBytes {
				continue
			}
			err := run.sendPending(ctx)
			if errors.Is(err, errSendWhole) {
				// Whole lines are larger, so those without an answer are split into parts again.
				i -= len(run.pending)
				for j, line := range run.pending {
					requests[i+1+j] = line.request // It has its idempotency key.
				}
				run.pending = nil
			} else if err != nil {
				if !errors.Is(err, errLoopLeft) {
					yield(nil, fmt.Errorf("%w: %w", ErrBatchStopped, err))
				}
				return
			}
			size = 0
		}
	}
}

// sendPending yields an answer for every pending line. An attempt that answers any line
// restarts the count of attempts.
func (b *batchRun[T]) sendPending(ctx context.Context) error {
	_, err := retry(ctx, b.attempts, func() (struct{}, error) {
		before := len(b.pending)
		err := b.attempt(ctx)
		if failure, ok := errors.AsType[*transient](err); ok {
			failure.progressed = len(b.pending) < before
		}
		return struct{}{}, err
	})
	return err
}

func (b *batchRun[T]) attempt(ctx context.Context) error {
	var body []byte
	for _, line := range b.pending {
		body = append(append(body, line.text...), '\n') // A request that could not be encoded is a blank line, which the service skips.
	}
	response, err := b.send(ctx, Call{Method: http.MethodPost, Path: b.path, contentType: "application/x-ndjson"}, body)
	if err != nil {
		return err
	}
	defer response.Close()
	answers := textfile.NewLineReader(response, maxAnswerBytes)
	for ; len(b.pending) > 0; b.pending = b.pending[1:] {
		var value *T
		line := b.pending[0]
		if line.err == nil {
			response.deadline.Reset(b.timeout)
			answer, err := answers.Next()
			response.deadline.Stop()
			if err != nil {
				return &transient{error: fmt.Errorf("read the answers: %w", err)}
			}
			value, line.err = b.readLine(answer, &line)
			if line.named != nil && isUnknownAncestors(line.err) {
				line.named.isLost = true
				return errSendWhole
			}
			if _, again := errors.AsType[*transient](line.err); again || errors.Is(line.err, errStrayAnswer) {
				return line.err
			}
		}
		if !b.yield(value, line.err) {
			return errLoopLeft
		}
	}
	response.deadline.Reset(b.timeout)
	_, _ = answers.Next() // reading to the end frees the connection for another call
	return nil
}

func (b *batchRun[T]) readLine(answer []byte, line *batchLine) (*T, error) {
	value, err := b.read(answer, line)
	if !errors.Is(err, errStrayAnswer) {
		return value, err
	}
	var problem api.Problem
	switch {
	case json.Unmarshal(answer, &problem) != nil:
		return nil, &transient{error: err} // as when a proxy cuts the body short
	case problem.Status == http.StatusServiceUnavailable:
		return nil, &transient{error: &problem, retryAfter: time.Second}
	case problem.Status >= http.StatusBadRequest:
		return nil, &problem
	}
	return nil, err
}
