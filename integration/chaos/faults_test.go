//go:build chaos

package chaos

import (
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/verifierd/verifierd/internal/testkit/faulttest"
)

// A fault breaks something, and returns the moment that the database can be
// reached again, or that a replica which was killed is listening.
type fault struct {
	name   string
	inject func(*nemesis)
	// after puts right what the service does not need.
	after func(*site)
	// limit is how often it may happen in a run, if not in every round.
	limit int
}

var faults = []fault{
	{name: "replica killed", inject: func(n *nemesis) { n.restart(n.victim()) }},
	{name: "all replicas killed", inject: func(n *nemesis) { n.restart(n.replicas...) }},
	{name: "PostgreSQL killed", inject: func(n *nemesis) {
		n.primary.Kill()
		n.primary.Start()
		n.primary.Await("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
	}},
	{name: "PgBouncer killed", inject: func(n *nemesis) {
		n.bouncer.Kill()
		n.aWhile()
		n.bouncer.Start()
	}},
	{name: "connections cut", inject: func(n *nemesis) { n.briefly(n.victim().wire.Cut()) }},
	{name: "connections stalled", inject: func(n *nemesis) { n.briefly(n.victim().wire.Stall()) }},
	{name: "connections silently dead", inject: func(n *nemesis) { n.briefly(n.victim().wire.Vanish()) }},
	{name: "commits landed but reported failed", inject: (*nemesis).loseCommits},
	{name: "clock jumped", inject: (*nemesis).jumpClock},
	// The audit lists only the first 100 findings of a kind.
	{name: "rows forged", inject: (*nemesis).forgeRows, limit: 40},
	// Each new standby is a copy of the whole database, which grows.
	{name: "failover", inject: (*nemesis).failOver, after: (*site).buildStandby, limit: 4},
}

// A nemesis makes the same faults from the same seed.
type nemesis struct {
	*load
	*rand.Rand
}

func (n *nemesis) victim() *replica { return n.replicas[n.IntN(len(n.replicas))] }

func (n *nemesis) aWhile() { time.Sleep(time.Duration(100+n.IntN(700)) * time.Millisecond) }

func (n *nemesis) briefly(mend func()) {
	n.aWhile()
	mend()
}

func (n *nemesis) restart(replicas ...*replica) {
	n.kill(replicas...)
	n.start(replicas...)
}

func (n *nemesis) loseCommits() {
	wire := n.victim().wire
	faulttest.Await(n.t, "a commit to lose", func() bool {
		mend := wire.LoseCommits()
		time.Sleep(400 * time.Millisecond)
		return mend() > 0
	})
}

func (n *nemesis) jumpClock() {
	for range 2 {
		if err := n.replicas[skewed].server.Process.Signal(syscall.SIGUSR1); err != nil {
			n.t.Fatal(err)
		}
		n.aWhile()
	}
}

// failOver does so at the worst time: the primary has commits that the standby
// never gets, and their waits for it were cancelled.
func (n *nemesis) failOver() {
	n.replication.Vanish()
	for range 10 {
		time.Sleep(30 * time.Millisecond)
		n.primary.CancelWaits()
	}
	n.primary.Kill()
	n.replication.Cut()
	n.primary.Discard()
	n.primary, n.standby = n.standby, nil
	n.primary.Promote()
	for _, wire := range n.toPrimary {
		wire.Redirect(n.primary.Address)
	}
}
