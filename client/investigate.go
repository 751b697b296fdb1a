package client

import (
	"context"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Verdicts lists the verdicts that match every filter, newest first. The
// filters are the route's query parameters, such as key_id and since; the
// service refuses one that is unknown or empty.
func (c *Client) Verdicts(ctx context.Context, filters url.Values) iter.Seq2[api.Verdict, error] {
	return List[api.Verdict](ctx, c, "/verdicts", filters)
}

// ExportVerdicts streams every matching verdict in the given format. Reading fails if the
// export was cut off. The caller must close the reader.
func (c *Client) ExportVerdicts(ctx context.Context, filters url.Values, format api.Format) (io.ReadCloser, error) {
	query := url.Values{"format": {string(format)}}
	maps.Copy(query, filters)
	return c.Open(ctx, "/verdicts", query)
}

// Deposits lists the deposits that match every filter, newest first.
func (c *Client) Deposits(ctx context.Context, filters url.Values) iter.Seq2[api.Deposit, error] {
	return List[api.Deposit](ctx, c, "/deposits", filters)
}

// Impact summarises the accepts that relied on a key. It takes the filters since and
// until.
func (c *Client) Impact(ctx context.Context, id receipt.KeyID, filters url.Values) (api.Impact, error) {
	return Get[api.Impact](ctx, c, "/keys/"+id.String()+"/impact", filters)
}

func receiptPath(id receipt.Hash) string { return "/receipts/" + id.String() }

// Receipt returns a receipt from an accepted chain or a deposit, without checking it. Use
// [Client.History] to learn whether it is still valid.
func (c *Client) Receipt(ctx context.Context, id receipt.Hash) (api.StoredReceipt, error) {
	return Get[api.StoredReceipt](ctx, c, receiptPath(id), nil)
}

// History returns up to limit receipts, from id towards its root. An invalid history is
// not an error, so the caller must check Valid.
func (c *Client) History(ctx context.Context, id receipt.Hash, limit int) (api.History, error) {
	history, err := Get[api.History](ctx, c, receiptPath(id)+"/history", url.Values{"limit": {strconv.Itoa(limit)}})
	if err == nil && leafID(history.Bundle()) != id {
		return api.History{}, errStrayAnswer
	}
	return history, err
}

// Descendants lists the receipts that derive from a receipt through parent links or
// depends_on, newest first.
func (c *Client) Descendants(ctx context.Context, id receipt.Hash) iter.Seq2[api.StoredReceipt, error] {
	return List[api.StoredReceipt](ctx, c, receiptPath(id)+"/descendants", nil)
}

// Replay returns a receipt's retained content, and the steps that led to it.
func (c *Client) Replay(ctx context.Context, id receipt.Hash) (api.Replay, error) {
	return Get[api.Replay](ctx, c, receiptPath(id)+"/replay", nil)
}

// Erase removes this caller's copy of a receipt's content, or for an admin every copy.
// If there was none, the error is an [*api.Problem] with status 404. It is sent once,
// since a repeat would not find the copy that the first attempt erased.
func (c *Client) Erase(ctx context.Context, id receipt.Hash) error {
	_, err := Do[struct{}](ctx, c, Call{Method: http.MethodDelete, Path: receiptPath(id) + "/content"})
	return err
}

// Compare returns the steps in which the traces that end at two receipts differ, or may
// differ. Only [api.Comparison.Identical] says that they do not. To have salted inputs and
// tool results compared, pass the digest and the salt of each, for both traces, in any order.
func (c *Client) Compare(ctx context.Context, left, right receipt.Hash, salted ...api.SaltedOutput) (api.Comparison, error) {
	path := receiptPath(left) + "/compare/" + right.String()
	if len(salted) == 0 {
		return Get[api.Comparison](ctx, c, path, nil)
	}
	return Do[api.Comparison](ctx, c, Call{Method: http.MethodPost, Path: path, Body: api.Compare{SaltedOutputs: salted}, Repeatable: true})
}

// Take returns the first limit items of a list, and reports whether there are more. If the
// list yields an error, Take returns that error and no items.
func Take[T any](list iter.Seq2[T, error], limit int) (items []T, more bool, err error) {
	for item, err := range list {
		if err != nil {
			return nil, false, err
		}
		if len(items) >= limit {
			return items, true, nil
		}
		items = append(items, item)
	}
	return items, false, nil
}
