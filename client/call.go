package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
)

// Call describes a request to any route. Use it with [Do] for a route that has no typed
// method.
type Call struct {
	Method string
	// Path must already be escaped. Pass names through [url.PathEscape].
	Path  string
	Query url.Values
	// Body, unless nil, is sent as JSON.
	Body any
	// Repeatable allows retries. Set it only if sending the call twice does no harm. A GET is
	// always retried.
	Repeatable bool

	contentType string
}

// Do makes a call and decodes the JSON response into a T. If the service refuses the
// request, the error is an [*api.Problem].
func Do[T any](ctx context.Context, c *Client, call Call) (T, error) {
	var value, none T
	answer, err := c.exchange(ctx, call)
	if err != nil {
		return none, err
	}
	if call.Method == http.MethodDelete && answer.status == http.StatusNoContent {
		return none, nil
	}
	if err := decode(answer.body, &value); err != nil {
		return none, err
	}
	return value, nil
}

// Get is [Do] for a GET.
func Get[T any](ctx context.Context, c *Client, path string, query url.Values) (T, error) {
	return Do[T](ctx, c, Call{Method: http.MethodGet, Path: path, Query: query})
}

// List yields every item of a paged list, fetching pages as they are needed. After it
// yields an error, it stops.
func List[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		paging := url.Values{}
		maps.Copy(paging, query)
		for {
			page, err := Get[api.Page[T]](ctx, c, path, paging)
			if err == nil && (page.Items == nil || page.NextCursor != nil && *page.NextCursor == paging.Get("cursor")) {
				err = errStrayAnswer
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if page.NextCursor == nil {
				return
			}
			paging.Set("cursor", *page.NextCursor)
		}
	}
}

// Collect returns all the items of a list. If the list yields an error, Collect returns
// that error and no items.
func Collect[T any](list iter.Seq2[T, error]) ([]T, error) {
	var items []T
	for item, err := range list {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// Open makes a GET request and returns the response body as a stream, which suits exports
// and plain text. The caller must close it.
func (c *Client) Open(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	call := Call{Method: http.MethodGet, Path: path, Query: query}
	return retry(ctx, c.attempts, func() (io.ReadCloser, error) {
		response, err := c.send(ctx, call, nil)
		if err != nil {
			return nil, err
		}
		response.deadline.Stop()
		return response, nil
	})
}

// maxAnswerBytes limits a response. It is larger than a full page of the largest receipts.
const maxAnswerBytes = 256 << 20

// An answer is a fully read response whose status the caller expected.
type answer struct {
	status int
	header http.Header
	body   []byte
}

// errStrayAnswer reports a response that is malformed, or is about another request.
var errStrayAnswer = errors.New("what came back is not verifierd's answer to this request: check the URL, and any proxy or cache on the way")

func decode(answer []byte, into any) error {
	if err := json.Unmarshal(answer, into); err != nil {
		return fmt.Errorf("%w (%w)", errStrayAnswer, err)
	}
	return nil
}

// exchange sends a call and reads the whole response, with retries if the call is safe to
// repeat. Statuses in extraStatuses are returned as answers instead of errors.
func (c *Client) exchange(ctx context.Context, call Call, extraStatuses ...int) (*answer, error) {
	body, err := encode(call.Body)
	if err != nil {
		return nil, err
	}
	attempts := 1
	if call.Repeatable || call.Method == http.MethodGet {
		attempts = c.attempts
	}
	return retry(ctx, attempts, func() (*answer, error) {
		response, err := c.send(ctx, call, body, extraStatuses...)
		if err != nil {
			return nil, err
		}
		defer response.Close()
		text, err := io.ReadAll(io.LimitReader(response, maxAnswerBytes))
		if err != nil {
			return nil, &transient{error: fmt.Errorf("read the answer: %w", err)}
		}
		return &answer{response.status, response.header, text}, nil
	})
}

// encode returns the bytes of a request body. It refuses JSON that is over the service's
// size limit, to avoid sending it in vain.
func encode(body any) ([]byte, error) {
	if body == nil {
		return nil, nil
	}
	if f, ok := body.(*form); ok {
		return f.Bytes(), nil
	}
	text, err := json.Marshal(body)
	switch {
	case err != nil:
		return nil, fmt.Errorf("encode the request: %w", err)
	case len(text) > api.MaxBodyBytes:
		return nil, api.Problemf(http.StatusRequestEntityTooLarge, "a request may be at most %d MiB of JSON", api.MaxBodyBytes>>20)
	}
	return text, nil
}
