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
	// longestPause is the most that a retry waits. Asked for more, the call fails at once.
	longestPause    = 30 * time.Second
	maxProblemBytes = 64 << 10
)

// A transient error may not recur. The request may or may not have taken effect.
type transient struct {
	error
	retryAfter time.Duration
	progressed bool // some of the work got done, so the attempts start afresh
}

func (t *transient) Unwrap() error { return t.error }

// retry repeats try while it fails in a way that may pass.
func retry[T any](ctx context.Context, attempts int, try func() (T, error)) (T, error) {
	for attempt, backoff := 1, firstPause; ; attempt, backoff = attempt+1, min(2*backoff, longestPause) {
		value, err := try()
		failure, ok := errors.AsType[*transient](err)
		if !ok {
			return value, err
		}
		if failure.progressed {
			attempt, backoff = 1, firstPause
		}
		if attempt >= attempts || failure.retryAfter > longestPause || ctx.Err() != nil {
			return value, failure.error
		}
		select {
		case <-time.After(failure.retryAfter + backoff/2 + rand.N(backoff/2)):
		case <-ctx.Done():
			return value, fmt.Errorf("%w while waiting to retry after: %w", ctx.Err(), failure.error)
		}
	}
}

// A response is a body that is still arriving. It is cut off when deadline fires.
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

// send makes one attempt. A status that is neither a success nor in also is an error.
func (c *Client) send(ctx context.Context, call Call, body []byte, also ...int) (*response, error) {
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
	request.Header.Set("Authorization", c.authorization)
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
	r := &response{received.Body, received.StatusCode, received.Header, deadline, cancel}
	if r.status/100 == 2 || slices.Contains(also, r.status) {
		return r, nil
	}
	defer r.Close()
	return nil, r.refusal()
}

// refusal returns the service's problem, or makes one for whatever answered in its place.
func (r *response) refusal() error {
	text, _ := io.ReadAll(io.LimitReader(r, maxProblemBytes)) // the status says enough
	var sent api.Problem
	if json.Unmarshal(text, &sent) != nil || sent.Detail == "" {
		sent.Detail = "something other than verifierd answered: check the URL, and any proxy on the way"
	}
	if r.status/100 == 3 {
		sent.Detail = fmt.Sprintf("the answer is a redirect to %.200q, and the token is never sent on: use the service's own URL", r.header.Get("Location"))
	}
	problem := api.Problemf(r.status, "%s", sent.Detail)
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
