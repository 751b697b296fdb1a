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

// Call is a request to any route. The typed methods are built on it.
type Call struct {
	Method string
	// Path is escaped already: pass names through [url.PathEscape].
	Path  string
	Query url.Values
	// Body, unless nil, is sent as JSON.
	Body any
	// Repeatable says that sending the call twice does no harm. A GET always is.
	Repeatable bool

	contentType string
}

// Do makes a call and decodes its answer. What the service refuses is an [*api.Problem].
func Do[T any](ctx context.Context, c *Client, call Call) (T, error) {
	var value, none T
	answer, err := c.exchange(ctx, call)
	if err == nil && (call.Method != http.MethodDelete || answer.status != http.StatusNoContent) {
		err = decode(answer.body, &value)
	}
	if err != nil {
		return none, err
	}
	return value, nil
}

// Get is [Do] for a GET.
func Get[T any](ctx context.Context, c *Client, path string, query url.Values) (T, error) {
	return Do[T](ctx, c, Call{Method: http.MethodGet, Path: path, Query: query})
}

// List yields every item of a list, fetching pages as they are needed. An error ends it.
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

// Collect gathers a whole list, or fails.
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

// Open returns the body of a GET as it arrives, for an export or for text. Close it.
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

// maxAnswerBytes is above a full page of the largest receipts.
const maxAnswerBytes = 256 << 20

// An answer is a whole response that was not a refusal.
type answer struct {
	status int
	header http.Header
	body   []byte
}

var errStrayAnswer = errors.New("what came back is not verifierd's answer to this request: check the URL, and any proxy or cache on the way")

func decode(answer []byte, into any) error {
	if err := json.Unmarshal(answer, into); err != nil {
		return fmt.Errorf("%w (%w)", errStrayAnswer, err)
	}
	return nil
}

// exchange sends a call, as often as is safe. also is a further status that counts as an answer.
func (c *Client) exchange(ctx context.Context, call Call, also ...int) (*answer, error) {
	body, err := encode(call.Body)
	if err != nil {
		return nil, err
	}
	attempts := 1
	if call.Repeatable || call.Method == http.MethodGet {
		attempts = c.attempts
	}
	return retry(ctx, attempts, func() (*answer, error) {
		response, err := c.send(ctx, call, body, also...)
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

// encode refuses at once what the service would refuse for its size.
func encode(body any) ([]byte, error) {
	if body == nil {
		return nil, nil
	} else if f, ok := body.(*form); ok {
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
