package verify

import "github.com/verifierd/verifierd/receipt"

// knownReceipts holds where each id and name first stands in the bundle. With
// the auxiliary chains first, a receipt knows exactly those that stand before it.
type knownReceipts struct {
	ids       map[receipt.Hash]int
	instances map[string]int
	systems   map[string]int
}

func newKnownReceipts() *knownReceipts {
	return &knownReceipts{map[receipt.Hash]int{}, map[string]int{}, map[string]int{}}
}

func (k *knownReceipts) add(r *receipt.Receipt, ordinal int) {
	keepFirst(k.ids, r.ID, ordinal)
	keepFirst(k.instances, r.InstanceID, ordinal)
	keepFirst(k.systems, r.SystemID, ordinal)
}

// forget undoes add.
func (k *knownReceipts) forget(r *receipt.Receipt, ordinal int) {
	dropAt(k.ids, r.ID, ordinal)
	dropAt(k.instances, r.InstanceID, ordinal)
	dropAt(k.systems, r.SystemID, ordinal)
}

func dropAt[K comparable](index map[K]int, key K, ordinal int) {
	if index[key] == ordinal {
		delete(index, key)
	}
}

// knownIndex is built on first use: most chains refer to nothing.
func (j *judgement) knownIndex() *knownReceipts {
	if j.known == nil {
		j.known = newKnownReceipts()
		ordinal := 0
		for r := range j.Bundle.Receipts() {
			if r.Err() == nil {
				j.known.add(r, ordinal)
			}
			ordinal++
		}
	}
	return j.known
}

func keepFirst[K comparable, V any](index map[K]V, key K, value V) {
	if _, ok := index[key]; !ok {
		index[key] = value
	}
}

// isKnown gives a partial chain the benefit of the doubt: the receipt may be
// among its missing ancestors, which is checked when history is read.
func isKnown[K comparable](c *chain, position int, index map[K]int, key K) bool {
	ordinal, ok := index[key]
	return ok && ordinal < c.ordinal+position || c.isPartial()
}
