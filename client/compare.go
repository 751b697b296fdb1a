package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/verifierd/verifierd/api"
)

// CompareRuns is like Compare, but names each run by the id of a receipt, a verdict or a request.
// A request stands for its newest verdict, and a verdict may be a rejection.
func (c *Client) CompareRuns(ctx context.Context, left, right string, salted ...api.SaltedOutput) (api.Comparison, error) {
	call := Call{Method: http.MethodGet, Path: "/compare", Query: url.Values{"left": {left}, "right": {right}}, Repeatable: true}
	if len(salted) > 0 {
		call.Method = http.MethodPost
		call.Body = api.Compare{SaltedOutputs: salted}
	}
	return Do[api.Comparison](ctx, c, call)
}
