package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
)

const (
	firstPause = 100 * time.Millisecond
	// longestPause is the longest wait before a retry. If Retry-After asks for more, the call
	// fails immediately.
	longestPause    = 30 * time.Second
	maxProblemBytes = 64 << 10
)

// A transient error is one that a retry may fix. The request may or may not have taken
// effect.
type transient struct {
	error
	retryAfter time.Duration
	progressed bool // Part of the work succeeded, so the count of attempts restarts.
}

func (t *transient) Unwrap() error { return t.error }

// retry calls try until it succeeds, fails with an error that is not transient, or has
// used all its attempts. It waits between attempts, with exponential backoff and jitter.
func retry[T any](ctx context.Context, attempts int, try func() (T, error)) (T, error) {
	backoff := firstPause
	for attempt := 1; ; attempt++ {
		value, err := try()
		failure, ok := errors.AsType[*transient](err)
		if !ok {
			return value, err
		}
		if failure.progressed {
			attempt = 1
			backoff = firstPause
		}
		if attempt >= attempts || failure.retryAfter > longestPause || ctx.Err() != nil {
			return value, failure.error
		}
		select {
		case <-time.After(failure.retryAfter + backoff/2 + rand.N(backoff/2)):
			backoff = min(2*backoff, longestPause)
		case <-ctx.Done():
			return value, fmt.Errorf("%w while waiting to retry after: %w", ctx.Err(), failure.error)
		}
	}
}

// A response has a body that is still arriving. Its request is cancelled when deadline
// fires.
type response struct {
	io.ReadCloser
	status   int
	header   http.Header
	deadline *time.Timer
	cancel   context.CancelCauseFunc
}

func (r *response) Close() error {
	r.deadline.Stop()
	defer r.cancel(nil)
	return r.ReadCloser.Close()
}

// send makes one attempt. It returns an error unless the status is 2xx or is in
// extraStatuses. The caller must close the response.
func (c *Client) send(ctx context.Context, call Call, body []byte, extraStatuses ...int) (*response, error) {
	target := c.base + call.Path
	if len(call.Query) > 0 {
		target += "?" + call.Query.Encode()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(ctx, call.Method, target, bytes.NewReader(body))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	if !c.anonymous {
		authorization, err := c.authorization()
		if err != nil {
			cancel(nil)
			return nil, err
		}
		request.Header.Set("Authorization", authorization)
	}
	if body != nil {
		request.Header.Set("Content-Type", cmp.Or(call.contentType, "application/json"))
	}
	deadline := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("no answer within %v: %w", c.timeout, context.DeadlineExceeded)) })
	received, err := c.http.Do(request) //nolint:bodyclose // the response closes it
	if err != nil {
		deadline.Stop()
		cancel(nil)
		if failure, ok := errors.AsType[*url.Error](err); ok {
			failure.URL = c.base + call.Path // the query may hold a salt, and errors are logged
		}
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, http.ErrSchemeMismatch) {
			return nil, err
		}
		return nil, &transient{error: err}
	}
	r := &response{ReadCloser: received.Body, status: received.StatusCode, header: received.Header, deadline: deadline, cancel: cancel}
	if r.status/100 == 2 || slices.Contains(extraStatuses, r.status) {
		return r, nil
	}
	defer r.Close()
	return nil, r.refusal()
}

// refusal turns an error response into an [*api.Problem], marked as transient if a retry
// may help. It supplies the detail itself if the response came from something else, such
// as a proxy.
func (r *response) refusal() error {
	text, _ := io.ReadAll(io.LimitReader(r, maxProblemBytes)) // If the body is unreadable, the status is enough.
	var sent api.Problem
	isProblem := json.Unmarshal(text, &sent) == nil && sent.Detail != ""
	if !isProblem {
		sent.Detail = "something other than verifierd answered: check the URL, and any proxy on the way"
	}
	if r.status/100 == 3 {
		sent.Detail = fmt.Sprintf("the answer is a redirect to %.200q, and the token is never sent on: use the service's own URL", r.header.Get("Location"))
	}
	problem := api.Problemf(r.status, "%s", sent.Detail)
	// The service's own 429 is a rejection that it did not store, so a retry would only repeat it.
	if r.status == http.StatusTooManyRequests && isProblem {
		return problem
	}
	switch r.status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return &transient{error: problem, retryAfter: retryAfter(r.header.Get("Retry-After"))}
	}
	return problem
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}
