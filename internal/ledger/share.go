package ledger

import (
	"bytes"
	"sync"

	"github.com/verifierd/verifierd/internal/ledger/packing"
	"github.com/verifierd/verifierd/receipt"
)

// Long chains are cut at fixed positions, so that chains with the same ancestors get the same
// parts without anyone looking up what is stored. A chain that grows a receipt at a time has its
// receipts in small parts until they fill a large one.
const (
	largePartReceipts = 64
	smallPartReceipts = 8
)

// nextPart returns how many of the remaining receipts the next part takes.
func nextPart(remaining int) int {
	if remaining >= largePartReceipts {
		return largePartReceipts
	}
	return min(remaining, smallPartReceipts)
}

// A sharing says how many receipts, from the start of the main chain and of the auxiliary chains,
// go in parts. The zero value keeps them all in the row.
type sharing struct{ main, auxiliary int }

// sharingOfAccept shares what other verdicts are likely to repeat. A short chain stays in its row,
// where it costs no further index entry.
func sharingOfAccept(bundle *receipt.Bundle) sharing {
	if len(bundle.Chain) == 0 || bundle.Err() != nil {
		return sharing{}
	}
	s := sharingOfDeposit(bundle)
	s.main--
	if bundle.Chain.Leaf().Segment != nil {
		return s
	}
	s.main -= s.main % smallPartReceipts
	if s.auxiliary < smallPartReceipts {
		s.auxiliary = 0
	}
	return s
}

// sharingOfDeposit shares every receipt, since the same bundle can be deposited again and again.
func sharingOfDeposit(bundle *receipt.Bundle) sharing {
	s := sharing{main: len(bundle.Chain)}
	for _, chain := range bundle.AuxiliaryChains {
		s.auxiliary += len(chain)
	}
	return s
}

// A packedRow is the packed column of a new row, and the parts that it refers to.
type packedRow struct {
	value []byte
	parts []*packing.Part
}

// pack packs a row, whose bundle text must come from bundle.AppendJSON. Each part holds some
// receipts, and their links from the answer. The texts are only sliced, so wherever the cuts fall,
// the row unpacks to the same bytes.
func (s sharing) pack(texts packing.Texts, bundle *receipt.Bundle) (row packedRow, err error) {
	if s == (sharing{}) {
		row.value, err = packing.Pack(nil, texts, nil)
		return row, err
	}
	whole := texts[packing.Bundle]
	ends := receiptEnds(whole, bundle)
	from := 0
	for done := 0; done < s.main; {
		count := nextPart(s.main - done)
		done += count
		links := linksEnd(texts[packing.Answer], count)
		if err := row.addPart(whole[from:ends[done-1]], texts[packing.Answer][:links]); err != nil {
			return row, err
		}
		from = ends[done-1]
		texts[packing.Answer] = texts[packing.Answer][links:]
	}
	before := len(row.parts)
	texts[packing.Bundle] = whole[from:]
	if s.auxiliary > 0 {
		texts[packing.Bundle] = whole[from:ends[len(bundle.Chain)-1]]
		from = ends[len(bundle.Chain)-1]
		ends[len(ends)-1] = len(whole) // The last part takes the closing brackets too.
		for done := len(bundle.Chain); done < len(ends); {
			done += nextPart(len(ends) - done)
			if err := row.addPart(whole[from:ends[done-1]], nil); err != nil {
				return row, err
			}
			from = ends[done-1]
		}
	}
	row.value, err = packing.Pack(row.parts[:before], texts, row.parts[before:])
	return row, err
}

// receiptEnds returns the offset at which each receipt ends in the JSON of a well-formed bundle.
func receiptEnds(text []byte, bundle *receipt.Bundle) (ends []int) {
	at := len("{")
	for _, chain := range append([]receipt.Chain{bundle.Chain}, bundle.AuxiliaryChains...) {
		for _, r := range chain {
			at += bytes.IndexByte(text[at:], '{') + len(r.JSON())
			ends = append(ends, at)
		}
	}
	return ends
}

// linksEnd returns the offset at which the next count links end in the rest of an accept's answer.
func linksEnd(answer []byte, count int) (end int) {
	for range count {
		end += bytes.Index(answer[end:], []byte(`},{"`)) + 1
	}
	return end
}

func (row *packedRow) addPart(receipts, links []byte) error {
	part, err := recentParts.get(receipts, links)
	row.parts = append(row.parts, part)
	return err
}

// partCacheBytes bounds the text in recentParts.
const partCacheBytes = 16 << 20

// recentParts saves packing a stream's ancestors again for each segment. It says nothing about
// what the database holds.
var recentParts = partCache{byReceipts: map[string]cachedPart{}}

type partCache struct {
	mu         sync.RWMutex
	byReceipts map[string]cachedPart
	size       int
}

type cachedPart struct {
	*packing.Part
	links string
}

func (c *partCache) get(receipts, links []byte) (*packing.Part, error) {
	c.mu.RLock()
	cached, ok := c.byReceipts[string(receipts)]
	c.mu.RUnlock()
	if ok && cached.links == string(links) {
		return cached.Part, nil
	}
	part, err := packing.NewPart(packing.Texts{packing.Bundle: receipts, packing.Answer: links})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.size > partCacheBytes {
		clear(c.byReceipts)
		c.size = 0
	}
	c.byReceipts[string(receipts)] = cachedPart{part, string(links)}
	c.size += len(receipts) + len(links) + len(part.Packed)
	return part, nil
}
