package search

import (
	"slices"
	"testing"

	"github.com/verifierd/verifierd/receipt"
)

// FuzzDecoders shows that damaged bytes cause an error or a sound value, and never a panic.
func FuzzDecoders(f *testing.F) {
	m := newModel(0, 0)
	postings := encodePostings(nil, []posting{newPosting(0, Accepted), newPosting(900, Deposit)})
	bundle := &receipt.Bundle{Chain: receipt.Chain{{}, {KeyID: receipt.KeyID{1}}}}
	for _, seed := range [][]byte{m.document(), m.appendTo(nil), postings, termEntry{everything, postings}.appendTo(nil), summarize("billing", bundle, nil)} {
		f.Add(seed)
		f.Add(seed[:len(seed)-1])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var queue queueRows
		if queue.add(data) == nil {
			var again []byte
			for _, d := range queue.documents {
				d.terms.has(everything)
				again = appendSized(appendSized(d.appendTo(again), d.reason), []byte(d.terms))
			}
			if len(again) > len(data) {
				t.Errorf("%d bytes held documents of %d", len(data), len(again))
			}
		}
		if list, err := decodePostings(nil, data, Verdicts|Deposit); err == nil {
			again, err := decodePostings(nil, encodePostings(nil, list), Verdicts|Deposit)
			if err != nil || !slices.IsSorted(list) || !slices.Equal(list, again) {
				t.Errorf("%v came back as %v and %v", list, again, err)
			}
		}
		if hits, err := appendHits(nil, data, []posting{newPosting(0, Accepted), newPosting(2, Accepted)}); err == nil && len(hits) != 2 {
			t.Errorf("got %d hits for 2 postings", len(hits))
		}
		_, _ = postingsIn(data, everything)
		_, _ = Summary(data).Reach(receipt.KeyID{}, func([]byte) {})
	})
}

// Terms are stored, so a change to them would hide every older verdict.
func TestTermsDoNotChange(t *testing.T) {
	if got := Deployer.Term("acme"); got != 0xc6171c05002023f8 {
		t.Errorf("got %x", got)
	}
}
