package search

import (
	"encoding/binary"
	"slices"

	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// Summary is what an impact report needs of an accepted verdict: its consumer,
// and a graph of who built on whom.
//
// Each node is a receipt, or a run of them under one key. It holds the
// deployer, the keys of the signer and any witnesses, and the earlier nodes
// that it descends from or depends on.
type Summary []byte

func summarize(consumer string, bundle *receipt.Bundle, witnesses []verify.Witness) Summary {
	witnessKeys := map[receipt.Hash][]byte{}
	for _, witness := range witnesses {
		witnessKeys[witness.ReceiptID] = append(witnessKeys[witness.ReceiptID], witness.KeyID[:]...)
	}
	summary, nodes, nodeOf := appendSized(make([]byte, 0, 256), consumer), uint64(0), map[receipt.Hash]uint64{}
	for _, chain := range bundle.Chains() {
		for position, r := range chain {
			var sources []byte
			// A receipt that comes again may be under another key. Its earlier one still counts.
			for _, id := range append([]receipt.Hash{r.ID}, r.DependsOn...) {
				if node, ok := nodeOf[id]; ok {
					sources = binary.AppendUvarint(sources, node)
				}
			}
			witnessed := witnessKeys[r.ID]
			delete(witnessKeys, r.ID)
			if position == 0 || r.KeyID != chain[position-1].KeyID || len(sources)+len(witnessed) > 0 {
				if position > 0 {
					sources = binary.AppendUvarint(sources, nodes-1)
				}
				summary = append(appendSized(summary, r.Deployer), r.KeyID[:]...)
				summary = appendSized(appendSized(summary, witnessed), sources)
				nodes++
			}
			nodeOf[r.ID] = nodes - 1
		}
	}
	return summary
}

// Reach returns the verdict's consumer, and calls reached with the deployer of
// each receipt that the key signed or witnessed, or that derives from one of those.
func (s Summary) Reach(key receipt.KeyID, reached func(deployer []byte)) (consumer []byte, err error) {
	d := decoder{rest: s}
	consumer = d.sized(1)
	tainted := make([]bool, 0, 64)
	for d.more() {
		deployer, taint := d.sized(1), receipt.KeyID(d.fixed(len(key))) == key
		for witness := range slices.Chunk(d.sized(len(key)), len(key)) {
			taint = taint || receipt.KeyID(witness) == key
		}
		for sources := (decoder{rest: d.sized(1)}); sources.more(); {
			node := sources.uvarint()
			if sources.err != nil || node >= uint64(len(tainted)) {
				return nil, errDamaged
			}
			taint = taint || tainted[node]
		}
		if tainted = append(tainted, taint); taint {
			reached(deployer)
		}
	}
	return consumer, d.err
}
