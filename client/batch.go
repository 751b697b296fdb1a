package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// ErrBatchStopped is wrapped by the error that ends a batch early. The request for which
// it is yielded, and all later ones, have no answer and may or may not have been spent.
var ErrBatchStopped = errors.New("the batch stopped")

// partBytes is the size at which a batch is split. It is well below the service's limit,
// so that resending a part is cheap.
const partBytes = 8 << 20

// VerifyBatch yields what [Client.Verify] would return for each request, in order. It
// splits a list of any length to fit the service's limits. After a failure it resends only
// the requests that have no answer.
//
// The service decides requests before the loop reaches them, so give them idempotency keys
// if you may leave the loop early. An accept with Repeated set is an earlier verdict given
// again; do not count it as a new one.
func (c *Client) VerifyBatch(ctx context.Context, requests []api.Request) iter.Seq2[*Accept, error] {
	read := func(answer []byte, bundle *receipt.Bundle) (*Accept, error) { return readAccept(answer, bundle, false) }
	return batch(ctx, c, "/verify/batch", requests, withIdempotencyKey, read)
}

// InspectBatch yields what [Client.Inspect] would return for each request, in order. It
// splits and resends the list as [Client.VerifyBatch] does.
func (c *Client) InspectBatch(ctx context.Context, requests []api.Request) iter.Seq2[*api.Report, error] {
	return batch(ctx, c, "/inspect/batch", requests, func(request api.Request) api.Request { return request }, readReport)
}

// A batchLine is a request that awaits its answer.
type batchLine struct {
	text   []byte
	bundle *receipt.Bundle
	err    error // why it cannot be sent
}

// A batchRun is the state of one batch call. pending holds the lines of the current part
// that have no answer yet.
type batchRun[T any] struct {
	*Client
	path    string
	read    func(answer []byte, bundle *receipt.Bundle) (*T, error)
	yield   func(*T, error) bool
	pending []batchLine
}

var errLoopLeft = errors.New("the caller left its loop")

func batch[T any](ctx context.Context, c *Client, path string, requests []api.Request,
	prepare func(api.Request) api.Request, read func([]byte, *receipt.Bundle) (*T, error),
) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		run := batchRun[T]{Client: c, path: path, read: read, yield: yield}
		size := 0
		for i, request := range requests {
			text, err := encode(prepare(request))
			run.pending = append(run.pending, batchLine{text: text, bundle: request.Bundle, err: err})
			size += len(text)
			if i < len(requests)-1 && len(run.pending) < api.MaxBatchLines && size < partBytes {
				continue
			}
			if err := run.sendPending(ctx); err != nil {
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
			value, line.err = b.readLine(answer, line.bundle)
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

func (b *batchRun[T]) readLine(answer []byte, bundle *receipt.Bundle) (*T, error) {
	value, err := b.read(answer, bundle)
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
