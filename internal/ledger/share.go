package ledger

import (
	"bytes"
	"slices"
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
	receipts := slices.Concat(append([]receipt.Chain{bundle.Chain}, bundle.AuxiliaryChains...)...)
	if s == (sharing{}) {
		row.value, err = packing.Pack(nil, texts, nil, payloadsOf(receipts)...)
		return row, err
	}
	whole := texts[packing.Bundle]
	ends := receiptEnds(whole, receipts)
	// textOf returns the text from one receipt until another, with the punctuation before each.
	textOf := func(from, until int) []byte { return whole[ends[from]:ends[until]] }
	for from, until := 0, 0; from < s.main; from = until {
		until += nextPart(s.main - from)
		links := linksEnd(texts[packing.Answer], until-from)
		if err := row.addPart(receipts[from:until], textOf(from, until), texts[packing.Answer][:links]); err != nil {
			return row, err
		}
		texts[packing.Answer] = texts[packing.Answer][links:]
	}
	before := len(row.parts)
	ownUntil := len(receipts) - s.auxiliary
	texts[packing.Bundle] = whole[ends[s.main]:]
	if s.auxiliary > 0 {
		texts[packing.Bundle] = textOf(s.main, ownUntil)
		ends[len(receipts)] = len(whole) // The last part takes the closing brackets too.
	}
	for from, until := ownUntil, ownUntil; from < len(receipts); from = until {
		until += nextPart(len(receipts) - from)
		if err := row.addPart(receipts[from:until], textOf(from, until), nil); err != nil {
			return row, err
		}
	}
	row.value, err = packing.Pack(row.parts[:before], texts, row.parts[before:], payloadsOf(receipts[s.main:ownUntil])...)
	return row, err
}

func payloadsOf(receipts receipt.Chain) []packing.Payload {
	payloads := make([]packing.Payload, len(receipts))
	for i, r := range receipts {
		if r.Err() == nil {
			payloads[i] = packing.Payload{Canonical: r.SignedBytes(), SHA256: r.ID}
		}
	}
	return payloads
}

// receiptEnds returns zero, and then the offset at which each receipt ends in the JSON of a
// well-formed bundle.
func receiptEnds(text []byte, receipts receipt.Chain) []int {
	ends := make([]int, 1, 1+len(receipts))
	at := len("{")
	for _, r := range receipts {
		at += bytes.IndexByte(text[at:], '{') + len(r.JSON())
		ends = append(ends, at)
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

func (row *packedRow) addPart(receipts receipt.Chain, text, links []byte) error {
	part, err := recentParts.get(receipts, text, links)
	row.parts = append(row.parts, part)
	return err
}

// partCacheBytes bounds the text in recentParts.
const partCacheBytes = 16 << 20

// recentParts saves packing a stream's ancestors again for each segment. It says nothing about
// what the database holds.
var recentParts = partCache{byText: map[string]cachedPart{}}

type partCache struct {
	mu     sync.RWMutex
	byText map[string]cachedPart
	size   int
}

type cachedPart struct {
	*packing.Part
	links string
}

func (c *partCache) get(receipts receipt.Chain, text, links []byte) (*packing.Part, error) {
	c.mu.RLock()
	cached, ok := c.byText[string(text)]
	c.mu.RUnlock()
	if ok && cached.links == string(links) {
		return cached.Part, nil
	}
	part, err := packing.NewPart(packing.Texts{packing.Bundle: text, packing.Answer: links}, payloadsOf(receipts)...)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.size > partCacheBytes {
		clear(c.byText)
		c.size = 0
	}
	c.byText[string(text)] = cachedPart{part, string(links)}
	c.size += len(text) + len(links) + len(part.Packed)
	return part, nil
}
