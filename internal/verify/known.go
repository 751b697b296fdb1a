package verify

import "github.com/verifierd/verifierd/receipt"

// knownReceipts holds where each id and name first stands in the bundle. With
// the auxiliary chains first, a receipt knows exactly those that stand before it.
type knownReceipts struct {
	ids       map[receipt.Hash]int
	instances map[string]int
	systems   map[string]int
}

// knownIndex is built on first use: most chains refer to nothing.
func (j *judgement) knownIndex() *knownReceipts {
	if j.known == nil {
		j.known = &knownReceipts{map[receipt.Hash]int{}, map[string]int{}, map[string]int{}}
		ordinal := 0
		for r := range j.Bundle.Receipts() {
			if r.Err() == nil {
				keepFirst(j.known.ids, r.ID, ordinal)
				keepFirst(j.known.instances, r.InstanceID, ordinal)
				keepFirst(j.known.systems, r.SystemID, ordinal)
			}
			ordinal++
		}
	}
	return j.known
}

func keepFirst[K comparable](index map[K]int, key K, ordinal int) {
	if _, ok := index[key]; !ok {
		index[key] = ordinal
	}
}

// isKnown gives a partial chain the benefit of the doubt: the receipt may be
// among its missing ancestors, which is checked when history is read.
func isKnown[K comparable](c *chain, position int, index map[K]int, key K) bool {
	ordinal, ok := index[key]
	return ok && ordinal < c.ordinal+position || c.isPartial()
}
