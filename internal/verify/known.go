package verify

import "github.com/verifierd/verifierd/receipt"

// knownReceipts maps each receipt id, instance id and system id to the ordinal of
// the first receipt that has it. Ordinals count through the auxiliary chains and
// then the main chain, so a receipt may refer to exactly those with a lower ordinal.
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

// knownIndex returns the index of the bundle's receipts. It is built on first use,
// because most chains refer to no other receipt.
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

// isKnown reports whether a receipt before this position has the key. In a partial
// chain it always reports true, because that receipt may be among the missing
// ancestors. The reference is then checked when the stored history is read.
func isKnown[K comparable](c *chain, position int, index map[K]int, key K) bool {
	ordinal, ok := index[key]
	return ok && ordinal < c.ordinal+position || c.isPartial()
}
