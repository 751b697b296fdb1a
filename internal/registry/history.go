package registry

import (
	"iter"
	"sync"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// history holds every state that each key, deployer, policy and token has had. Snapshots share it, so a
// change costs the same with 100,000 keys as with one, and old verdicts can be judged again.
//
// Keys stay encoded until they are used, and their indexes hold no pointers. The garbage collector
// therefore never scans idle keys, which would slow every request.
type history struct {
	keys     versions[receipt.KeyID, span]
	pins     versions[receipt.Hash, receipt.KeyID] // by the hash of a deployer's name
	usedKeys sync.Map                              // from a span to its *api.Key
	settings versions[string, *api.Deployer]       // only those that an admin has set
	tokens   versions[uuid.UUID, *api.Token]       // nil once deleted
	secrets  versions[receipt.Hash, uuid.UUID]
	barred   versions[string, bool] // by a key's id in hex

	everFollowed versions[string, bool] // the members of Snapshot.followedNames

	policies   versions[string, policyState]     // by name
	policiesOf versions[string, []verify.Policy] // by consumer, or allConsumers; in order of name
	// heldPolicyEvents has the ids of the events about policies, and of the lost ones that they replace.
	heldPolicyEvents versions[uuid.UUID, bool]

	webhookByID  versions[uuid.UUID, *Webhook]  // nil once deleted
	recallsByKey versions[receipt.KeyID, int64] // the version of each revocation that recalls something

	identities

	// Only the journal needs these.
	settingsEvents versions[string, uuid.UUID]       // the event that set each deployer's settings
	tokenHashes    versions[uuid.UUID, receipt.Hash] // by the event that created the token
}

// A span locates an event's JSON in a snapshot's text. The zero span means no event.
type span struct{ start, end int }

// versions maps a key to the values that it has had.
type versions[K comparable, V any] struct {
	mu     sync.RWMutex
	newest map[K]int // counted from 1, so that 0 is none
	values []version[V]
}

type version[V any] struct {
	since    int64
	value    V
	previous int
}

// all yields the values that a key had up to a version, newest first. It holds the lock meanwhile,
// so the loop's body must not use m.
func (m *versions[K, V]) all(key K, at int64) iter.Seq[V] {
	return func(yield func(V) bool) {
		m.mu.RLock()
		defer m.mu.RUnlock()
		for i := m.newest[key]; i > 0; i = m.values[i-1].previous {
			if v := &m.values[i-1]; v.since <= at && !yield(v.value) {
				return
			}
		}
	}
}

func (m *versions[K, V]) find(key K, at int64) (value V, found bool) {
	for value := range m.all(key, at) {
		return value, true
	}
	return value, false
}

func (m *versions[K, V]) get(key K, at int64) V {
	value, _ := m.find(key, at)
	return value
}

// set gives a key a value from a version on, and reports whether the key is new.
func (m *versions[K, V]) set(key K, since int64, value V) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newest == nil {
		m.newest = map[K]int{}
	}
	previous := m.newest[key]
	m.values = append(m.values, version[V]{since, value, previous})
	m.newest[key] = len(m.values)
	return previous == 0
}
