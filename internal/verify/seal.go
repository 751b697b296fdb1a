package verify

import "github.com/verifierd/verifierd/receipt"

// draftID identifies the receipt at a position, whichever keys sealed it.
//
// A receipt id covers the co-signatures, the child's own among them. A child that
// seals one co-signed draft under two of its keys therefore makes two receipt ids, and
// the replay check must count them as one receipt. They share their edge manifest, so
// its hash is their draft id. For a receipt without co-signatures, the draft id is the
// receipt id.
func draftID(chain receipt.Chain, position int) receipt.Hash {
	r := chain[position]
	if position == 0 || len(r.ChainProof.Signatures) == 0 {
		return r.ID
	}
	return receipt.Sum(r.AppendManifest(nil, chain[position-1].ID))
}

// SameLeaf reports whether two chains end in one receipt, as the replay check counts
// receipts: the leaves are equal, or are one co-signed draft under different keys. Both
// chains must be well formed and start at their roots.
func SameLeaf(a, b receipt.Chain) bool {
	return len(a) > 0 && len(b) > 0 && draftID(a, len(a)-1) == draftID(b, len(b)-1)
}

// spentIDs returns the ids under which a receipt's use is recorded: its receipt id, and
// its draft id if that differs. RulesV1 knew only the receipt id, so that one must still
// be read and written, or a receipt that RulesV1 accepted could be accepted again.
func (r *Request) spentIDs(chain receipt.Chain, position int) []receipt.Hash {
	ids := []receipt.Hash{chain[position].ID}
	if draft := draftID(chain, position); draft != ids[0] && r.follows(RulesV2) {
		ids = append(ids, draft)
	}
	return ids
}
