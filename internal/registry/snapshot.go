package registry

import (
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Snapshot is the registry as one event left it. It never changes.
type Snapshot struct {
	// Epoch is the id of that event, and Version its number.
	Epoch   uuid.UUID
	Version int64

	*history
	// These only grow, so successive snapshots share them.
	events    []*api.Event
	keyIDs    []receipt.KeyID
	deployers []string
	tokenIDs  []uuid.UUID

	// owed are restrictions from a history that was rolled back, which this one still lacks.
	owed []*api.Event
}

// history holds every state that anything ever had, so that a change costs the
// same with 100,000 keys as with one, and old verdicts can be judged again.
type history struct {
	keys     versions[receipt.KeyID, *api.Key]
	keysOf   versions[string, []receipt.KeyID]
	policies versions[string, *api.Deployer]
	tokens   versions[uuid.UUID, *api.Token] // nil once deleted
	secrets  versions[receipt.Hash, uuid.UUID]
}

// versions maps a key to its values, newest first. Reads take no lock; there is one writer at a time.
type versions[K comparable, V any] struct{ newest sync.Map }

type version[V any] struct {
	since    int64
	value    V
	previous *version[V]
}

func (m *versions[K, V]) head(key K) *version[V] {
	stored, _ := m.newest.Load(key)
	head, _ := stored.(*version[V])
	return head
}

func (m *versions[K, V]) get(key K, at int64) (value V) {
	for v := m.head(key); v != nil; v = v.previous {
		if v.since <= at {
			return v.value
		}
	}
	return value
}

// set reports whether the key is new.
func (m *versions[K, V]) set(key K, since int64, value V) bool {
	previous := m.head(key)
	m.newest.Store(key, &version[V]{since, value, previous})
	return previous == nil
}

// Build returns the registry that these events, oldest first, leave.
func Build(records []*Record) *Snapshot { return (&Snapshot{history: new(history)}).extend(records) }

// extend may be called only once on a snapshot, and only on the newest of its history.
func (s *Snapshot) extend(records []*Record) *Snapshot {
	next := *s
	for _, record := range records {
		next.apply(record)
	}
	next.dropSettled()
	return &next
}

func (s *Snapshot) apply(record *Record) {
	s.Epoch, s.Version = record.ID, record.Version
	s.events = append(s.events, &record.Event)
	policy := record.Deployer
	if key := record.Key; key != nil && s.keys.set(key.KeyID, s.Version, key) {
		s.keyIDs = append(s.keyIDs, key.KeyID)
		s.keysOf.set(key.Deployer, s.Version, append(s.keysOf.get(key.Deployer, s.Version), key.KeyID))
		if !s.HasDeployer(key.Deployer) {
			policy = new(api.DefaultDeployer(key.Deployer))
		}
	}
	if policy != nil && s.policies.set(policy.Name, s.Version, policy) {
		s.deployers = append(s.deployers, policy.Name)
	}
	switch record.Action {
	case api.TokenCreatedAction:
		s.tokens.set(record.Token.ID, s.Version, record.Token)
		s.secrets.set(record.TokenSHA256, s.Version, record.Token.ID)
		s.tokenIDs = append(s.tokenIDs, record.Token.ID)
	case api.TokenDeletedAction:
		s.tokens.set(record.Token.ID, s.Version, nil)
	}
}

// At returns keys and policies as they stood at an earlier version. Its lists are empty.
func (s *Snapshot) At(version int64) *Snapshot {
	return &Snapshot{Version: min(version, s.Version), history: s.history}
}

// ChangedAt returns the time of the newest event, or zero if there is none.
func (s *Snapshot) ChangedAt() time.Time {
	if len(s.events) == 0 {
		return time.Time{}
	}
	return s.events[len(s.events)-1].At
}

// Key returns nil for an id that was never pinned. The caller must not change the key.
func (s *Snapshot) Key(id receipt.KeyID) *api.Key { return s.keys.get(id, s.Version) }

// KeysOf returns a deployer's keys, newest first.
func (s *Snapshot) KeysOf(deployer string) []*api.Key {
	ids := s.keysOf.get(deployer, s.Version)
	keys := make([]*api.Key, len(ids))
	for i, id := range ids {
		keys[len(ids)-1-i] = s.Key(id)
	}
	return keys
}

// HasDeployer reports whether a key was ever pinned, or a policy set, for the name.
func (s *Snapshot) HasDeployer(name string) bool { return s.policies.get(name, s.Version) != nil }

// Deployer returns the default policy for a name that has none.
func (s *Snapshot) Deployer(name string) api.Deployer {
	if policy := s.policies.get(name, s.Version); policy != nil {
		return *policy
	}
	return api.DefaultDeployer(name)
}

// Token returns the token with this id, or nil if it is unknown, deleted or expired.
func (s *Snapshot) Token(id uuid.UUID, now time.Time) *api.Token {
	token := s.tokens.get(id, s.Version)
	if token == nil || token.ExpiresAt != nil && !now.Before(*token.ExpiresAt) {
		return nil
	}
	return token
}

// TokenFor is Token by its secret. Looking up a hash leaks nothing through timing.
func (s *Snapshot) TokenFor(secret string, now time.Time) *api.Token {
	return s.Token(s.secrets.get(receipt.Sum([]byte(secret)), s.Version), now)
}
