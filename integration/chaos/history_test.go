//go:build chaos

package chaos

import (
	"math"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
)

const (
	consumers = 2
	maxLeaves = 4
	// fanoutLimit is the max_children of a family's parent.
	fanoutLimit = 2
	// never is when an operation with an unknown outcome returns: it may take effect at any later time.
	never = math.MaxInt64
)

var began = time.Now()

func now() int64 { return int64(time.Since(began)) }

type shape uint8

const (
	single shape = iota
	family       // children of one parent
	stream       // segments of one session, in order
)

// A story is a few leaves that share replay state with each other and with
// nothing else, and so one partition of the history.
type story struct {
	shape      shape
	shortLived bool
	key        *keyHistory
	// restored is set if the database was restored during the story.
	restored bool

	mu       sync.Mutex
	attempts []attempt
}

// An attempt is one leaf, presented once.
type attempt struct {
	leaf, consumer uint8
	keyed          bool // with the leaf's idempotency key
	call, ret      int64

	// The rest is the verdict, if ret is not never.
	reason    api.Reason
	id, first uuid.UUID
	digest    uint64 // of the answer's bytes
	replayed  bool   // the answer says that it repeats an earlier verdict
}

func (a *attempt) answered() bool { return a.ret != never }

func (s *story) record(a attempt) {
	s.mu.Lock()
	s.attempts = append(s.attempts, a)
	s.mu.Unlock()
	if a.answered() {
		s.key.observe(a)
	}
}

type span struct{ call, ret int64 }

// A keyHistory is the partition for one key. A key only ever goes from live to
// revoked, so of all the verdicts under it two decide whether the rest have an
// order: the last to start that found it live, and the first to end that did not.
type keyHistory struct {
	id  string
	key *issuertest.Key

	mu                     sync.Mutex
	revocations            []span
	lastLive, firstRevoked *span
}

func (k *keyHistory) observe(a attempt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if a.reason == api.KeyRevoked {
		if k.firstRevoked == nil || a.ret < k.firstRevoked.ret {
			k.firstRevoked = &span{a.call, a.ret}
		}
	} else if k.lastLive == nil || a.call > k.lastLive.call {
		k.lastLive = &span{a.call, a.ret}
	}
}

// A history is all that the clients saw.
type history struct {
	mu      sync.Mutex
	stories []*story
	keys    []*keyHistory
	// surprises are answers that no order of events could explain, such as 404 for a verdict.
	surprises []string

	answered, unknown int
	outcomes          map[string]int
}

// count takes the name of an outcome, which is empty for an unknown one.
func (h *history) count(outcome string) {
	h.locked(func() {
		if outcome == "" {
			h.unknown++
			return
		}
		h.answered++
		h.outcomes[outcome]++
	})
}

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) operations() (answered int) {
	h.locked(func() { answered = h.answered })
	return answered
}
