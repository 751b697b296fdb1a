//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

const (
	maxBatch       = 256
	rotationPause  = 200 * time.Millisecond
	pauseAfterLoss = 50 * time.Millisecond
)

// A load is the clients of a site.
type load struct {
	*site
	history
	forged forgeries

	tokens      [consumers]string
	authors     atomic.Uint64
	signers     [4]atomic.Pointer[signingKey]
	steady      *signingKey // is never revoked
	recent, old shelf
	revoked     atomic.Int64

	probes sync.WaitGroup
	stop   func()
}

// startLoad gives each replica this many workers with batches, and as many with single requests.
func startLoad(s *site, workers int) *load {
	l := &load{site: s, history: history{outcomes: map[string]int{}}, recent: make(shelf, 128), old: make(shelf, 4096)}
	for i := range l.tokens {
		l.tokens[i] = s.admin().Enrol(fmt.Sprint("consumer-", i), api.RoleConsumer).Token
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	l.stop = func() {
		cancel()
		running.Wait()
		l.probes.Wait()
	}
	s.t.Cleanup(l.stop)

	admin := l.newAuthor()
	l.steady = admin.pin(ctx)
	for i := range l.signers {
		l.signers[i].Store(admin.pin(ctx))
	}
	running.Go(func() { admin.rotateKeys(ctx) })
	for i := range workers * len(s.replicas) {
		batcher, loner := l.newAuthor(), l.newAuthor()
		// Batches keep to one replica, so that they do not all end up waiting for one that hangs.
		home := func() *replica { return s.replicas[i%len(s.replicas)] }
		running.Go(func() { batcher.work(ctx, home, i%consumers, maxBatch, 0) })
		// Single requests cost the most, so without a pause they would take the machine.
		running.Go(func() { loner.work(ctx, loner.anyReplica, i%consumers, 1, 50*time.Millisecond) })
	}
	return l
}

func (a *author) anyReplica() *replica { return a.replicas[a.IntN(len(a.replicas))] }

// work presents leaves, and tries again, on any replica, those whose outcome is unknown.
func (a *author) work(ctx context.Context, usual func() *replica, consumer, most int, pause time.Duration) {
	var waiting []line
	for to := usual(); ctx.Err() == nil; {
		size := 1 + a.IntN(most)
		for len(waiting) < size {
			waiting = append(waiting, a.nextLines(consumer)...)
		}
		lines, rest := waiting[:size], waiting[size:]
		a.present(to, lines)
		waiting = nil
		for _, sent := range lines {
			if !sent.answered() {
				waiting = append(waiting, sent.line(int(sent.leaf), consumer, sent.keyed)...)
			}
		}
		waiting = append(waiting, rest...)
		if last := lines[size-1]; !last.answered() {
			to = a.anyReplica()
			time.Sleep(pauseAfterLoss)
		} else if to = usual(); a.oneIn(4) {
			a.readBack(to, last.attempt)
		}
		time.Sleep(pause)
	}
}

// insist repeats a request until it is answered, and returns when each try ran.
func (a *author) insist(ctx context.Context, outcome, path string, body any) (tries []span) {
	for ctx.Err() == nil {
		call := now()
		if _, answered := a.do(a.anyReplica(), outcome, "POST", path, body); answered {
			return append(tries, span{call, now()})
		}
		tries = append(tries, span{call, never})
		time.Sleep(pauseAfterLoss)
	}
	return tries
}

func (a *author) pin(ctx context.Context) *signingKey {
	key := a.issuer.NewKey("acme")
	a.insist(ctx, "key pinned", "/admin/keys", Object{"deployer": key.Deployer, "public_key": key.PublicKey})
	history := &keyHistory{id: key.KeyID.String(), key: key}
	a.locked(func() { a.keys = append(a.keys, history) })
	return &signingKey{key, history}
}

func (a *author) revoke(ctx context.Context, key *signingKey) {
	key.history.revocations = a.insist(ctx, "key revoked", "/admin/keys/"+key.history.id+"/revoke", Object{"reason": "leaked"})
}

// awaitVerdict presents new leaves under a key until one gets a verdict.
func (a *author) awaitVerdict(to *replica, key *signingKey) line {
	var lines []line
	faulttest.Await(a.t, "a verdict", func() bool {
		lines = a.write(key, single, false).line(0, 0, false)
		a.present(to, lines)
		return lines[0].answered()
	})
	return lines[0]
}

// rotateKeys revokes keys while the workers are using them.
func (a *author) rotateKeys(ctx context.Context) {
	for next := a.pin(ctx); ctx.Err() == nil; next = a.pin(ctx) {
		slot := &a.signers[a.IntN(len(a.signers))]
		leaked := slot.Load()
		var late [][]line
		for range a.replicas {
			late = append(late, a.write(leaked, single, false).line(0, 0, false))
		}
		a.revoke(ctx, leaked)
		// The moment after is when a replica is likeliest not to know.
		var presenting sync.WaitGroup
		for i, to := range a.replicas {
			presenting.Go(func() { a.present(to, late[i]) })
		}
		slot.Store(next)
		presenting.Wait()
		a.revoked.Add(1)
		time.Sleep(rotationPause)
	}
}

// awaitService returns how long it takes until every replica has accepted a new leaf.
func (a *author) awaitService() time.Duration {
	const interval, hangTimeout = 100 * time.Millisecond, time.Minute
	start, served := time.Now(), make([]atomic.Int64, len(a.replicas))
	for {
		var slowest time.Duration
		waiting := false
		for i, to := range a.replicas {
			if slowest = max(slowest, time.Duration(served[i].Load())); served[i].Load() != 0 {
				continue
			}
			// An earlier try may be stuck, so this one does not wait for it.
			waiting = true
			lines := a.write(a.steady, single, false).line(0, 0, false)
			a.probes.Go(func() {
				if a.present(to, lines); lines[0].answered() && lines[0].reason == accepted {
					served[i].CompareAndSwap(0, int64(time.Since(start)))
				}
			})
		}
		if !waiting {
			return slowest
		}
		if time.Since(start) > hangTimeout {
			a.t.Fatal("a replica never served again")
		}
		if a.bouncer != nil {
			a.bouncer.Supervise()
		}
		time.Sleep(interval)
	}
}
