package console

import (
	"cmp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// descendantsShown is small because each descendant is verified as it is read.
const descendantsShown = 20

type receiptPage struct {
	Receipt *node
	History api.History
	// Broken is the first receipt, from the root down, that is no longer valid.
	Broken *api.HistoryItem
	// Above is the oldest receipt shown, if the history is too long for one page.
	Above       *node
	Drawing     *drawing
	Timeline    timeline
	Descendants api.Page[api.StoredReceipt]
	Retained    bool
}

func receiptLink(id receipt.Hash) string { return link("/receipts/" + id.String()) }

func showReceipt(v *visit) (err error) {
	var id receipt.Hash
	if err := v.pathID(&id); err != nil {
		return err
	}
	ctx := v.r.Context()
	var page receiptPage
	// The history comes last, because it holds its memory until the page has been sent.
	if v.MayInvestigate() {
		paging := registry.Paging{Limit: descendantsShown, Cursor: v.Query.Get("cursor")}
		page.Descendants, err = v.api.Investigator.Descendants(ctx, v.Caller, id, paging)
		if err != nil {
			return err
		}
	}
	page.History, err = v.api.Investigator.History(ctx, v.Caller, id, api.DefaultHistoryDepth)
	if err != nil {
		return err
	}
	bundle := page.History.Bundle()
	faults := map[location]api.Reason{}
	for position := range bundle.Chain {
		item := &page.History.Items[len(bundle.Chain)-1-position]
		faults[location{receipt.MainChain, position}] = item.Reason
		if item.Reason != "" {
			page.Broken = cmp.Or(page.Broken, item)
		}
	}
	g := newGraph(bundle, bundle.Chain[0].AncestryDepth, faults)
	page.Receipt = g.main[len(g.main)-1]
	page.Timeline = v.timeline(g)
	page.Drawing = v.draw(g, page.Receipt, func(n *node) string { return receiptLink(n.ID) })
	page.Drawing.Claimed = page.Broken != nil
	page.Timeline.Claimed = page.Broken != nil
	if len(g.main) == api.DefaultHistoryDepth && !page.History.Complete {
		page.Above = g.main[0]
	}
	if v.MayReadContent() {
		sizes, err := ledger.ContentSizes(ctx, v.api.Reads, v.Caller, []receipt.Hash{id})
		if err != nil {
			return err
		}
		page.Retained = len(sizes) > 0
	}
	return v.render("receipt", "Receipt "+short(id), page)
}

func showContent(v *visit) error {
	var id receipt.Hash
	if err := v.pathID(&id); err != nil {
		return err
	}
	replay, err := v.api.Investigator.Replay(v.r.Context(), v.Caller, id)
	if err != nil {
		return err
	}
	if v.Form.Has("download") {
		v.w.Header().Set("Content-Type", "application/octet-stream")
		v.w.Header().Set("Content-Disposition", "attachment; filename=output-"+short(id)+".bin")
		_, _ = v.w.Write(replay.Output) // This fails only if the browser has disconnected.
		return nil
	}
	earlier := max(len(replay.Steps)-maxSteps, 0)
	replay.Steps = replay.Steps[earlier:]
	return v.render("content", "Retained content", struct {
		api.Replay
		Earlier int
	}{replay, earlier})
}

func eraseContent(v *visit) (outcome, error) {
	var id receipt.Hash
	if err := v.pathID(&id); err != nil {
		return outcome{}, err
	}
	if err := v.api.Investigator.Erase(v.r.Context(), v.Caller, id); err != nil {
		return outcome{}, err
	}
	return outcome{Message: "Erased this receipt's content.", To: receiptLink(id)}, nil
}
