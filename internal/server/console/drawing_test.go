package console

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

func TestEveryReasonIsExplainedUnderItsCheck(t *testing.T) {
	for _, reason := range api.Reasons() {
		e := explain(reason)
		if e.Headline == "" || e.Meaning == "" || e.Next == "" || checkNames[reason.Check()] == "" {
			t.Errorf("%s, under check %d: %+v", reason, reason.Check(), e)
		}
	}
}

func TestANameCannotPassForAnother(t *testing.T) {
	for text, want := range map[string]string{"acme corp": "acme corp", "acme ": `"acme "`, "a  b": `"a \x20b"`, "": "?"} {
		if got := name(text); got != want {
			t.Errorf("%q shows as %s", text, got)
		}
	}
}

// Ids come from a small set, so that receipts repeat, fork and depend in every wrong way.
func TestAnyBundleIsDrawnSmallWithItsFaultInView(t *testing.T) {
	id := rapid.Custom(func(t *rapid.T) receipt.Hash { return receipt.Hash{rapid.Byte().Draw(t, "id")} })
	link := rapid.Custom(func(t *rapid.T) *receipt.Receipt {
		r := new(receipt.Receipt)
		r.ID, r.DependsOn = id.Draw(t, "id"), rapid.SliceOfN(id, 0, 2).Draw(t, "uses")
		return r
	})
	chain := rapid.Custom(func(t *rapid.T) receipt.Chain {
		return slices.Repeat(rapid.SliceOfN(link, 1, 20).Draw(t, "links"), rapid.SampledFrom([]int{1, 1, 50}).Draw(t, "times"))
	})
	rapid.Check(t, func(t *rapid.T) {
		bundle := &receipt.Bundle{Chain: chain.Draw(t, "main"), AuxiliaryChains: rapid.SliceOfN(chain, 0, 30).Draw(t, "others")}
		at, failing := location{chain: rapid.IntRange(-1, len(bundle.AuxiliaryChains)-1).Draw(t, "chain")}, bundle.Chain
		if at.chain != receipt.MainChain {
			failing = bundle.AuxiliaryChains[at.chain]
		}
		at.position = rapid.IntRange(0, len(failing)-1).Draw(t, "position")
		g := newGraph(bundle, 0, map[location]api.Reason{at: api.Expired})
		rows, covered, faults := g.draw(-1).Rows, 0, 0
		for _, r := range rows {
			if r.Index != covered || slices.Contains(r.Through, r.X) && r.Fold == nil {
				t.Fatalf("after %d receipts comes %+v", covered, r)
			}
			if covered++; r.Fold != nil {
				covered += r.Fold.Receipts - 1
			} else if r.Fault != "" && r.Receipt == failing[at.position] {
				faults++
			}
		}
		if covered != len(g.nodes) || faults != 1 || len(rows) > 3*maxUnfolded {
			t.Fatalf("%d rows cover %d of %d receipts, and show %d faults", len(rows), covered, len(g.nodes), faults)
		}
	})
}
