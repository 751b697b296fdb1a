package verify

import (
	"sync"

	"github.com/verifierd/verifierd/receipt"
)

// Memo is a cache of signatures that have been verified. It pays because many
// requests share the same ancestors. An entry never goes stale, since it records
// only that a signature is mathematically valid, and nothing about the registry or
// the time.
//
// It takes a fixed 2 MiB: a new entry overwrites whatever is in its slot. The zero
// value is empty, and is safe for concurrent use.
type Memo struct {
	rows [256]struct {
		sync.Mutex
		slots [256]receipt.Hash
	}
}

func (m *Memo) has(fingerprint receipt.Hash) bool {
	row := &m.rows[fingerprint[0]]
	row.Lock()
	defer row.Unlock()
	return row.slots[fingerprint[1]] == fingerprint
}

func (m *Memo) add(fingerprint receipt.Hash) {
	row := &m.rows[fingerprint[0]]
	row.Lock()
	defer row.Unlock()
	row.slots[fingerprint[1]] = fingerprint
}
