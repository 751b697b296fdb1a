//go:build chaos

package chaos

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/receipt"
)

const (
	shortLife = 2 * time.Second
	// maxAttempts bounds a story, since a check takes time exponential in its concurrent attempts.
	maxAttempts = 16
)

// A signingKey is a pinned key with its history.
type signingKey struct {
	*Key
	history *keyHistory
}

// A script is a story's requests, which are dropped long before the story is checked.
type script struct {
	*story
	number   int
	requests [][]byte // one for each leaf
	used     atomic.Int32
}

// line returns an attempt at a leaf, unless the story has had enough.
func (s *script) line(leaf, consumer int, keyed bool) []line {
	if s.used.Add(1) > maxAttempts {
		return nil
	}
	return []line{{s, attempt{leaf: uint8(leaf), consumer: uint8(consumer), keyed: keyed}}}
}

// An author is one goroutine's source of receipts and of chance.
type author struct {
	*load
	*rand.Rand
	issuer *Issuer
}

func (l *load) newAuthor() *author {
	number := l.authors.Add(1)
	return &author{l, rand.New(rand.NewPCG(*seed, number)), New(*seed<<32|number, time.Now())}
}

func (a *author) write(key *signingKey, shape shape, shortLived bool) *script {
	s := &script{story: &story{shape: shape, shortLived: shortLived, key: key.history}}
	a.issuer.Now = time.Now().Add(-time.Second)
	sign := func(parent *Receipt, edits ...Edit) *Receipt {
		if shortLived {
			edits = append(edits, Set("expires_at", a.issuer.Time(time.Second+shortLife)))
		}
		return a.issuer.Sign(key.Key, parent, receipt.LinkedList, edits...)
	}
	var leaves []*Receipt
	switch shape {
	case single:
		leaves = append(leaves, sign(nil))
	case family:
		parent := sign(nil, Set("max_children", fanoutLimit))
		for range maxLeaves {
			leaves = append(leaves, sign(parent))
		}
	case stream:
		var previous *Receipt
		session := Sum(string(JSON(a.Uint64())))
		for i := range maxLeaves {
			previous = sign(nil, Segment(session, previous, i == maxLeaves-1))
			leaves = append(leaves, previous)
		}
	}
	for _, leaf := range leaves {
		request := leaf.Request()
		if shape == stream {
			request = With(request, "expect.binding_scope", receipt.PerNTokens)
		}
		s.requests = append(s.requests, JSON(request))
	}
	a.locked(func() { s.number, a.stories = len(a.stories), append(a.stories, s.story) })
	return s
}

func (a *author) oneIn(n int) bool { return a.IntN(n) == 0 }

// shapes has each as often as it is drawn.
var shapes = []shape{family, stream, single, single, single, single, single, single}

// A shelf holds the latest scripts, for any worker to present again.
type shelf []atomic.Pointer[script]

// nextLines begins a story, or comes back to one: most often to one that
// another worker has in flight, and otherwise to one old enough to be pruned.
func (a *author) nextLines(consumer int) (lines []line) {
	if a.oneIn(4) {
		key, shortLived := a.signers[a.IntN(len(a.signers))].Load(), a.oneIn(3)
		if shortLived {
			key = a.steady // any other would be revoked before the story is pruned
		}
		s := a.write(key, shapes[a.IntN(len(shapes))], shortLived)
		a.recent[a.IntN(len(a.recent))].Store(s)
		if shortLived {
			a.old[a.IntN(len(a.old))].Store(s)
		}
		for leaf := range s.requests[:1+a.IntN(len(s.requests))] {
			lines = append(lines, s.line(leaf, consumer, a.oneIn(2))...)
		}
		return lines
	}
	from := a.recent
	if a.oneIn(4) {
		from = a.old
	}
	if s := from[a.IntN(len(from))].Load(); s != nil {
		return s.line(a.IntN(len(s.requests)), consumer, a.oneIn(2))
	}
	return nil
}
