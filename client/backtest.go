package client

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
)

// Backtest runs a draft policy over its consumers' stored accepts, and changes nothing. Unless
// progress is nil, it is called with the counts so far, about once a second. The client's
// timeout limits the wait for each such report, and not the whole run.
func (c *Client) Backtest(ctx context.Context, request api.BacktestRequest, progress func(api.Backtest)) (api.Backtest, error) {
	body, err := encode(request)
	if err != nil {
		return api.Backtest{}, err
	}
	call := Call{Method: http.MethodPost, Path: "/admin/policies/backtest", Query: url.Values{"format": {string(api.FormatNDJSON)}}}
	stream, err := retry(ctx, c.attempts, func() (*response, error) { return c.send(ctx, call, body) })
	if err != nil {
		return api.Backtest{}, err
	}
	defer stream.Close()
	for lines := jsontext.NewDecoder(stream); ; {
		stream.deadline.Reset(c.timeout)
		var line struct {
			api.Backtest
			api.Problem
		}
		if err := json.UnmarshalDecode(lines, &line); err != nil {
			return api.Backtest{}, fmt.Errorf("the backtest was cut off: %w", err)
		}
		switch {
		case line.Status != 0:
			return api.Backtest{}, &line.Problem
		case line.Complete:
			return line.Backtest, nil
		case progress != nil:
			progress(line.Backtest)
		}
	}
}
