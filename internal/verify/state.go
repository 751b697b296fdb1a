package verify

import (
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// StateKey names one piece of replay state.
type StateKey [16]byte

// stateKey hashes a kind and its parts. Were two keys ever to collide, the
// values would differ, and the result would be a rejection.
func stateKey(parts ...string) StateKey {
	sum := receipt.Sum(appendTexts(make([]byte, 0, 256), parts...))
	return StateKey(sum[:])
}

// Entry is one piece of replay state, which may be dropped once it has expired.
type Entry struct {
	Key       StateKey
	Value     string
	ExpiresAt time.Time
}

// State is the replay state that a group of requests touches. The caller loads
// it, lets each request decide in turn, and stores what they wrote.
type State struct {
	// Stored holds the values that existed before the group.
	Stored map[StateKey]string
	// Claims, which are written once, and Positions, which move, hold what accepts have written.
	Claims, Positions map[StateKey]Entry
	// Floor is the time up to which state may have been pruned.
	Floor time.Time
	// RestoredAt, if set, is when the database was restored from a backup.
	RestoredAt time.Time
}

// NewState returns a state in which nothing was ever accepted, with room for this many claims.
func NewState(claims int) *State {
	return &State{Stored: map[StateKey]string{}, Claims: make(map[StateKey]Entry, claims), Positions: map[StateKey]Entry{}}
}

// value returns "" for a key that holds nothing.
func (s *State) value(key StateKey) string {
	if entry, ok := s.Positions[key]; ok {
		return entry.Value
	}
	if entry, ok := s.Claims[key]; ok {
		return entry.Value
	}
	return s.Stored[key]
}

func (s *State) claim(entry Entry) {
	if s.value(entry.Key) == "" {
		s.Claims[entry.Key] = entry
	}
}
