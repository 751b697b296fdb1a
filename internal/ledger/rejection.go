package ledger

import (
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Anyone with a token can cause rejections, and could fill the disk quickly if any part of one
// grew with the request.
const (
	// MaxRejectedBytes bounds the receipts that are stored with a rejection.
	MaxRejectedBytes = 256 << 10
	// maxRejectedInputBytes bounds its inputs, which grow with the outputs, the third-party
	// co-signatures and the lists of expected deployers.
	maxRejectedInputBytes = 32 << 10
	maxDetailBytes        = 2 << 10
	maxJoinedDeployers    = 32
	// A rejection describes this many links at each end of its chain, and on each side of the failure.
	linksAtEachEnd     = 16
	linksAroundFailure = 3
)

// abridged returns a copy of a rejection that has a bounded size. A link that is left out stays
// in the chain as an empty object, so that the chain keeps its length and its positions.
func abridged(rejection api.Verdict) *api.Verdict {
	if len(rejection.Detail) > maxDetailBytes {
		rejection.Detail = strings.ToValidUTF8(rejection.Detail[:maxDetailBytes], "") + "…"
	}
	rejection.JoinedDeployers = rejection.JoinedDeployers[:min(len(rejection.JoinedDeployers), maxJoinedDeployers)]
	links := rejection.Chain
	if len(links) <= 2*linksAtEachEnd {
		return &rejection
	}
	rejection.Chain = make([]api.Link, len(links))
	keep := func(from, to int) {
		from = max(from, 0)
		copy(rejection.Chain[from:], links[from:min(to, len(links))])
	}
	keep(0, linksAtEachEnd)
	keep(len(links)-linksAtEachEnd, len(links))
	if rejection.Position != nil && rejection.Auxiliary == nil {
		keep(*rejection.Position-linksAroundFailure, *rejection.Position+linksAroundFailure+1)
	}
	return &rejection
}

// shrink reports whether the inputs are too large to store with a rejection. If they are, it
// keeps only the leaf's output, and the request can no longer be judged again.
func (in *Inputs) shrink() bool {
	// Inputs that cannot be encoded are reported when the row is.
	if encoded, _ := json.Marshal(in); len(encoded) <= maxRejectedInputBytes {
		return false
	}
	in.Expect = nil
	in.ThirdPartyKeys = nil
	in.Outputs = in.Outputs[max(len(in.Outputs)-1, 0):]
	return true
}

// remnantOf returns what is kept of a rejected request that is too large, as a bundle and as
// JSON: the receipt that failed, unless that is too large itself.
func remnantOf(failed *receipt.Receipt) (*receipt.Bundle, []byte) {
	if len(failed.JSON()) > MaxRejectedBytes {
		return &receipt.Bundle{}, nil
	}
	remnant := &receipt.Bundle{Chain: receipt.Chain{failed}}
	return remnant, remnant.AppendJSON(nil)
}
