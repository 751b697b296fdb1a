package httpapi

import (
	"context"
	"net/http"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/receipt"
)

func (a *API) receiptRoutes() []route {
	return []route{
		{method: "GET", path: "/receipts/{id}", operation: access.ReadEvidence, handle: ofReceipt(a.getReceipt)},
		{method: "GET", path: "/receipts/{id}/history", operation: access.ReadHistory, query: []string{"limit"}, handle: ofReceipt(a.getHistory)},
		{method: "GET", path: "/receipts/{id}/descendants", operation: access.Investigate, query: pagingParameters, handle: ofReceipt(a.listDescendants)},
		{method: "GET", path: "/receipts/{id}/replay", operation: access.ReadContent, handle: ofReceipt(a.getReplay)},
		{method: "DELETE", path: "/receipts/{id}/content", operation: access.EraseContent, handle: ofReceipt(a.eraseContent)},
		{method: "GET", path: "/receipts/{id}/compare/{other}", operation: access.Compare, handle: ofReceipt(a.compareTraces)},
		{method: "POST", path: "/receipts/{id}/compare/{other}", operation: access.CompareSalted, handle: ofReceipt(a.compareTraces)},
		{method: "GET", path: "/compare", operation: access.Compare, query: []string{"left", "right"}, handle: a.compareRuns},
		{method: "POST", path: "/compare", operation: access.CompareSalted, query: []string{"left", "right"}, handle: a.compareRuns},
	}
}

// ofReceipt adapts a handler that takes the receipt id in the path.
func ofReceipt(handle func(*call, receipt.Hash) error) func(*call) error {
	return func(c *call) error {
		var id receipt.Hash
		if err := c.pathID("id", &id); err != nil {
			return err
		}
		return handle(c, id)
	}
}

func (a *API) getReceipt(c *call, id receipt.Hash) error {
	stored, err := a.Investigator.Receipt(c.Context(), c.Caller, id)
	return c.reply(http.StatusOK, stored, err)
}

func (a *API) getHistory(c *call, id receipt.Hash) error {
	limit, err := c.integer("limit", api.DefaultHistoryDepth, 1, api.MaxHistoryDepth)
	if err != nil {
		return err
	}
	history, err := a.Investigator.History(c.Context(), c.Caller, id, limit)
	return c.stream(history, err)
}

func (a *API) listDescendants(c *call, id receipt.Hash) error {
	paging, err := c.paging()
	if err != nil {
		return err
	}
	page, err := a.Investigator.Descendants(c.Context(), c.Caller, id, paging)
	return c.stream(page, err)
}

func (a *API) getReplay(c *call, id receipt.Hash) error {
	// A cached copy would outlive an erasure, and could be read without the read being recorded.
	c.w.Header().Set("Cache-Control", "no-store")
	if c.Method == http.MethodHead {
		return a.headReplay(c, id)
	}
	replay, err := a.Investigator.Replay(c.Context(), c.Caller, id)
	return c.stream(replay, err)
}

// headReplay says only whether content is retained. It reads none of it and does not give
// its size, so there is no read to record.
func (a *API) headReplay(c *call, id receipt.Hash) error {
	ctx, cancel := context.WithTimeout(c.Context(), queryTimeout)
	defer cancel()
	sizes, err := ledger.ContentSizes(ctx, a.Reads, c.Caller, []receipt.Hash{id})
	if err != nil {
		return err
	}
	if len(sizes) == 0 {
		return errkind.NotFound.Errorf("no content of receipt %s is retained for this caller", id)
	}
	setContentType(c.w, "application/json")
	return nil
}

func (a *API) eraseContent(c *call, id receipt.Hash) error {
	if err := a.Investigator.Erase(c.Context(), c.Caller, id); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (a *API) compareTraces(c *call, id receipt.Hash) error {
	var other receipt.Hash
	if err := c.pathID("other", &other); err != nil {
		return err
	}
	return a.compare(c, id.String(), other.String())
}

func (a *API) compareRuns(c *call) error {
	query := c.URL.Query()
	return a.compare(c, query.Get("left"), query.Get("right"))
}

func (a *API) compare(c *call, left, right string) error {
	var request api.Compare
	if c.Method == http.MethodPost {
		if err := c.decode(&request); err != nil {
			return err
		}
		// The token may have been deleted while the body was arriving.
		if err := c.Confirm(); err != nil {
			return err
		}
	}
	comparison, err := a.Investigator.Compare(c.Context(), c.Caller, left, right, request.SaltedOutputs)
	return c.stream(comparison, err)
}
