package console

import (
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A finding is the part of a page that a verdict and an inspection have in common.
type finding struct {
	api.Report
	Why      explanation
	Checks   []checkState
	Drawing  *drawing
	Receipts int
	// Failing is nil if no receipt failed, or if it was not kept.
	Failing        *node
	FailingKeyHref string
	// Selected is the receipt whose members are shown: the failing one, or else the leaf, unless another was chosen.
	Selected *node
	Timeline timeline
}

// Unproven reports whether the failure came before the signature was verified, so that
// nothing shows who wrote the failing receipt.
func (f *finding) Unproven() bool { return f.Reason.PrecedesSignature() }

// StoppedInBranch reports whether an auxiliary chain failed before the main chain was
// checked.
func (f *finding) StoppedInBranch() bool { return f.Auxiliary != nil && !f.Reason.FromReplayState() }

// finding prepares a report for display. The bundle's main chain starts at position first,
// and skipped holds the checks that did not apply.
func (v *visit) finding(report api.Report, bundle *receipt.Bundle, failedAt location, first int, skipped map[api.Check]bool) *finding {
	f := &finding{Report: report, Why: explain(report.Reason)}
	if f.StoppedInBranch() {
		skipped[api.CheckOutput] = true
		skipped[api.CheckExpectation] = true
		skipped[checkPolicies] = true
	}
	f.Checks = checksOf(&report, skipped)
	if len(bundle.Chain) == 0 {
		return f
	}
	g := newGraph(bundle, first, map[location]api.Reason{failedAt: report.Reason})
	for position := range min(len(g.main), len(report.Chain)) {
		g.main[position].Consent = report.Chain[position].Consent
	}
	f.Receipts = len(g.nodes)
	f.Selected = g.main[len(g.main)-1]
	f.Timeline = v.timeline(g)
	if index := slices.IndexFunc(g.nodes, func(n *node) bool { return n.Fault != "" }); index >= 0 {
		f.Failing = g.nodes[index]
		f.Selected = f.Failing
		f.FailingKeyHref = v.keyLink(f.Failing.KeyID)
	}
	if index := v.nodeIndex("show", g); index >= 0 {
		f.Selected = g.nodes[index]
	}
	f.Drawing = v.draw(g, f.Selected, func(n *node) string {
		if v.r.Method == "POST" {
			return ""
		}
		return v.Here("show", fmt.Sprint(n.Index)) + "#receipt"
	})
	f.Drawing.Claimed = !report.Valid
	f.Timeline.Claimed = !report.Valid
	return f
}

// failedLocation returns the location of the receipt that failed. If none did, its
// position is -1.
func failedLocation(report *api.Report) location {
	at := location{receipt.MainChain, -1}
	if report.Position != nil {
		at.position = *report.Position
	}
	if report.Auxiliary != nil {
		at.chain = *report.Auxiliary
	}
	return at
}
