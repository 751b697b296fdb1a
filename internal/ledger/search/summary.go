package search

import (
	"encoding/binary"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// Summary is what reports need to know about a verdict. It starts with the consumer. For a
// rejection, the reason and the failed deployer follow. For an accept, a graph of which receipts
// derive from which follows.
//
// Each node of the graph is one receipt, or several consecutive receipts under one key. A node
// holds the deployer, the keys of the signer and of any third-party co-signers, and the
// numbers of the earlier nodes that it descends from or depends on.
type Summary []byte

func summarize(consumer string, bundle *receipt.Bundle, thirdPartyKeys []verify.ThirdPartyKey) Summary {
	keysByReceipt := map[receipt.Hash][]byte{}
	for _, coSigner := range thirdPartyKeys {
		keysByReceipt[coSigner.ReceiptID] = append(keysByReceipt[coSigner.ReceiptID], coSigner.KeyID[:]...)
	}
	summary := appendSized(make([]byte, 0, 256), consumer)
	nodes := uint64(0)
	nodeOf := map[receipt.Hash]uint64{}
	// In one chain alone, no receipt appears twice, and few depend on another.
	needsNodes := len(bundle.AuxiliaryChains) > 0 || slices.ContainsFunc(bundle.Chain, func(r *receipt.Receipt) bool { return len(r.DependsOn) > 0 })
	var sources []byte
	for _, chain := range bundle.Chains() {
		for position, r := range chain {
			sources = sources[:0]
			// A receipt can appear twice, under different keys. Its earlier node is then a
			// source of the later one, so that both keys count.
			for _, id := range append([]receipt.Hash{r.ID}, r.DependsOn...) {
				if node, ok := nodeOf[id]; ok {
					sources = binary.AppendUvarint(sources, node)
				}
			}
			coSignerKeys := keysByReceipt[r.ID]
			delete(keysByReceipt, r.ID)
			if position == 0 || r.KeyID != chain[position-1].KeyID || len(sources)+len(coSignerKeys) > 0 {
				if position > 0 {
					sources = binary.AppendUvarint(sources, nodes-1)
				}
				summary = append(appendSized(summary, r.Deployer), r.KeyID[:]...)
				summary = appendSized(appendSized(summary, coSignerKeys), sources)
				nodes++
			}
			if needsNodes {
				nodeOf[r.ID] = nodes - 1
			}
		}
	}
	return summary
}

func summarizeRejection(consumer string, reason api.Reason, failedDeployer string) Summary {
	return appendSized(appendSized(appendSized(nil, consumer), string(reason)), failedDeployer)
}

// An Outcome says who got a verdict, and for a rejection why and where it failed.
type Outcome struct {
	Consumer       string
	Reason         api.Reason
	FailedDeployer string
}

// Outcome reads a verdict's summary. One that cannot be decoded is errkind.Damaged.
func (h *Hit) Outcome() (Outcome, error) {
	d := decoder{rest: h.Summary}
	outcome := Outcome{Consumer: string(d.sized(1))}
	if h.Kind == Rejected {
		outcome.Reason = api.Reason(d.sized(1))
		outcome.FailedDeployer = string(d.sized(1))
	}
	return outcome, d.err
}

// Reach returns an accept's consumer. It calls reached with the deployer of each receipt
// that the key signed or co-signed as a third party, and of each receipt that derives from one
// of those. A summary that cannot be decoded is errkind.Damaged.
func (s Summary) Reach(key receipt.KeyID, reached func(deployer []byte)) (consumer []byte, err error) {
	d := decoder{rest: s}
	consumer = d.sized(1)
	tainted := make([]bool, 0, 64)
	for d.more() {
		deployer := d.sized(1)
		taint := receipt.KeyID(d.fixed(len(key))) == key
		for coSigner := range slices.Chunk(d.sized(len(key)), len(key)) {
			taint = taint || receipt.KeyID(coSigner) == key
		}
		for sources := (decoder{rest: d.sized(1)}); sources.more(); {
			node := sources.uvarint()
			if sources.err != nil || node >= uint64(len(tainted)) {
				return nil, errDamaged
			}
			taint = taint || tainted[node]
		}
		tainted = append(tainted, taint)
		if taint {
			reached(deployer)
		}
	}
	return consumer, d.err
}
