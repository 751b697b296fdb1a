package verify

import (
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// StateKey identifies one entry of the replay state.
type StateKey [16]byte

// stateKey hashes a kind of entry and the values that identify one. A collision
// between two keys would be safe: their values would differ, which causes a
// rejection.
func stateKey(parts ...string) StateKey {
	sum := receipt.Sum(appendTexts(make([]byte, 0, 256), parts...))
	return StateKey(sum[:])
}

// Entry is a key and its value in the replay state. It may be pruned once it has
// expired.
type Entry struct {
	Key       StateKey
	Value     string
	ExpiresAt time.Time
}

// State is the part of the replay state that a batch of requests touches. The caller
// loads it, calls [Spend.Decide] for each request in turn, and then stores Claims
// and Positions. It is not safe for concurrent use.
type State struct {
	// Stored holds the values that existed before the batch.
	Stored map[StateKey]string
	// Claims and Positions hold what the batch has written. A claim is written once and
	// never changes. A position is a counter or a stream position, which each accept may
	// replace.
	Claims, Positions map[StateKey]Entry
	// Floor is the prune floor: entries that expire by this time may have been deleted.
	Floor time.Time
	// RestoredAt, if set, is when the database was restored from a backup.
	RestoredAt time.Time
}

// NewState returns an empty state, with memory allocated for this many claims.
func NewState(claims int) *State {
	return &State{Stored: map[StateKey]string{}, Claims: make(map[StateKey]Entry, claims), Positions: map[StateKey]Entry{}}
}

// PredatesRestore reports whether a leaf may have been accepted before the restore fence, so that
// what its accept wrote may have been lost.
func (s *State) PredatesRestore(leaf *receipt.Receipt, limits Limits) bool {
	return !s.RestoredAt.IsZero() && leaf.CreatedAt.Before(s.RestoredAt.Add(limits.Leeway))
}

// value returns the current value of a key, or "" if it has none.
func (s *State) value(key StateKey) string {
	if entry, ok := s.Positions[key]; ok {
		return entry.Value
	}
	if entry, ok := s.Claims[key]; ok {
		return entry.Value
	}
	return s.Stored[key]
}

// claim writes the entry, unless its key already has a value.
func (s *State) claim(entry Entry) {
	if s.value(entry.Key) == "" {
		s.Claims[entry.Key] = entry
	}
}
