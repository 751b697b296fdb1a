package registry

import (
	"sort"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A Recall is a revocation, with the times of the accepts that it recalls.
//
// A key usually has one. If it is revoked again with an earlier time of the leak, or with none,
// a second recall covers what the first left out. The recalls of one key never overlap.
type Recall struct {
	api.Revocation
	// Version and EventID identify the registry event.
	Version int64
	EventID uuid.UUID
	// It covers the accepts with From ≤ decided_at < Before. A zero time is no bound.
	From, Before time.Time
}

// Covers reports whether the recall includes an accept that rested on its key, and that was
// decided at this time.
func (r *Recall) Covers(decidedAt time.Time) bool {
	return !decidedAt.Before(r.From) && (r.Before.IsZero() || decidedAt.Before(r.Before))
}

// recallFrom returns the time from which a revoked key's accepts are recalled. A thief may have
// made a self-revocation, so that never narrows the recall.
func recallFrom(key *api.Key) time.Time {
	if key.LeakedAt == nil || key.SelfRevoked {
		return time.Time{}
	}
	return *key.LeakedAt
}

// applyRevocation notes a revocation, if it recalls anything that no earlier one did.
func (s *Snapshot) applyRevocation(event *api.Event) {
	if event.Action != api.KeyRevokedAction {
		return
	}
	earlier, found := s.recallsByKey.find(event.Key.KeyID, s.Version)
	if found && !recallFrom(event.Key).Before(recallFrom(s.EventAt(earlier).Key)) {
		return
	}
	s.recallsByKey.set(event.Key.KeyID, s.Version, s.Version)
	s.recallVersions = append(s.recallVersions, s.Version)
}

// NextRecall returns the first recall whose version is at least the given one, or nil.
func (s *Snapshot) NextRecall(version int64) *Recall {
	i := sort.Search(len(s.recallVersions), func(i int) bool { return s.recallVersions[i] >= version })
	if i == len(s.recallVersions) {
		return nil
	}
	return s.recallAt(s.recallVersions[i])
}

// RecallCovering returns the recall of an accept that rested on a key and was decided at this
// time, or nil if there is none.
func (s *Snapshot) RecallCovering(id receipt.KeyID, decidedAt time.Time) *Recall {
	for version := s.recallsByKey.get(id, s.Version); version > 0; version = s.recallsByKey.get(id, version-1) {
		if recall := s.recallAt(version); recall.Covers(decidedAt) {
			return recall
		}
	}
	return nil
}

func (s *Snapshot) recallAt(version int64) *Recall {
	event := s.EventAt(version)
	key := event.Key
	recall := &Recall{
		Revocation: api.Revocation{
			KeyID: key.KeyID, Deployer: key.Deployer, Reason: key.RevocationReason, RevokedAt: *key.RevokedAt, SelfRevoked: key.SelfRevoked,
		},
		Version: version, EventID: event.ID, From: recallFrom(key),
	}
	if !recall.From.IsZero() {
		recall.LeakedAt = &recall.From
	}
	if earlier, found := s.recallsByKey.find(key.KeyID, version-1); found {
		recall.Before = recallFrom(s.EventAt(earlier).Key)
	}
	return recall
}

// EventAt returns a copy of the event with a version from 1 to the snapshot's.
func (s *Snapshot) EventAt(version int64) *api.Event { return s.eventAt(version) }
