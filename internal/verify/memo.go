package verify

import (
	"sync"

	"github.com/verifierd/verifierd/receipt"
)

// Memo remembers signatures that have verified, because ancestors recur. That
// is arithmetic and never goes stale; nothing about the registry or the time
// is remembered. It is a fixed 2 MiB in which a newcomer overwrites its slot.
// The zero value is ready for concurrent use.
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
