package console

import (
	"cmp"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// descendantsShown is small because each is checked as it is read.
const descendantsShown = 20

type receiptPage struct {
	Receipt *node
	History api.History
	// Broken is the first receipt, from the root down, that no longer holds.
	Broken *api.HistoryItem
	// Above is the parent at which a long history goes on.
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
	ctx, page := v.r.Context(), receiptPage{}
	if page.History, err = v.api.Investigator.History(ctx, v.Caller, id, api.DefaultHistoryDepth); err != nil {
		return err
	}
	bundle, faults := page.History.Bundle(), map[place]api.Reason{}
	for position := range bundle.Chain {
		item := &page.History.Items[len(bundle.Chain)-1-position]
		if faults[place{receipt.MainChain, position}] = item.Reason; item.Reason != "" {
			page.Broken = cmp.Or(page.Broken, item)
		}
	}
	g := newGraph(bundle, bundle.Chain[0].AncestryDepth, faults)
	page.Receipt, page.Timeline = g.main[len(g.main)-1], timelineOf(g.main)
	page.Drawing = v.draw(g, page.Receipt, func(n *node) string { return receiptLink(n.ID) })
	page.Drawing.Claimed, page.Timeline.Claimed = page.Broken != nil, page.Broken != nil
	if len(g.main) == api.DefaultHistoryDepth && !page.History.Complete {
		page.Above = g.main[0]
	}
	if v.MayInvestigate() {
		paging := registry.Paging{Limit: descendantsShown, Cursor: v.Query.Get("cursor")}
		if page.Descendants, err = v.api.Investigator.Descendants(ctx, v.Caller, id, paging); err != nil {
			return err
		}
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
		_, _ = v.w.Write(replay.Output) // fails only if the reader has gone
		return nil
	}
	earlier := max(len(replay.Steps)-maxSteps, 0)
	replay.Steps = replay.Steps[earlier:]
	return v.render("content", "Retained content", struct {
		api.Replay
		Earlier int
	}{replay, earlier})
}

func eraseContent(v *visit) error {
	var id receipt.Hash
	if err := v.pathID(&id); err != nil {
		return err
	}
	if err := v.api.Investigator.Erase(v.r.Context(), v.Caller, id); err != nil {
		return err
	}
	return v.redirect(receiptLink(id))
}

func compareTraces(v *visit) (err error) {
	var page struct {
		Left, Right receipt.Hash
		api.Comparison
		// Differing steps are known to differ, and Unknown ones may. Listed is their sum.
		Differing, Unknown, Listed int
	}
	if err := v.pathID(&page.Left); err != nil {
		return err
	}
	if err := page.Right.UnmarshalText([]byte(strings.TrimSpace(v.Query.Get("with")))); err != nil {
		return badRequest("the other receipt's id %v", err)
	}
	if page.Comparison, err = v.api.Investigator.Compare(v.r.Context(), v.Caller, page.Left, page.Right, nil); err != nil {
		return err
	}
	page.Differing, page.Unknown = page.Counts()
	page.Listed = len(page.Steps)
	page.Steps = stepsToShow(page.Steps, page.Differing)
	return v.render("compare", "Two traces", &page)
}

// stepsToShow keeps the order, but does not let steps that only may differ crowd out those that do.
func stepsToShow(steps []api.StepDifference, differing int) (shown []api.StepDifference) {
	roomForUnknown := maxSteps - differing
	for _, step := range steps {
		if len(step.Differs) == 0 {
			roomForUnknown--
		}
		if len(shown) < maxSteps && (len(step.Differs) > 0 || roomForUnknown >= 0) {
			shown = append(shown, step)
		}
	}
	return shown
}
