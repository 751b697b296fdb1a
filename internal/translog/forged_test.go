package translog

import (
	"crypto/ed25519"
	"errors"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

var strangersKey = rowauth.Derive(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "verifierd/stranger")

func (f *fixture) exec(sql string) { must.Get(f.Pool.Exec(f.Context(), sql)) }

func (f *fixture) wantAlarms(l *Log, kind rowauth.Kind, want int64) {
	f.Helper()
	if got := l.Keyring.Alarm.Count(kind); got != want {
		f.Errorf("the alarm counts %d forged rows in %s, want %d", got, kind, want)
	}
}

func TestForgedCopiedAndMovedQueueRowsAreNeverSigned(t *testing.T) {
	const putBack = "INSERT INTO log_queue (position, leaves, mac) OVERRIDING SYSTEM VALUE SELECT position, leaves, mac FROM kept"
	f := newFixture(t)
	l := f.open()
	f.enqueue(Leaf("a"))
	f.exec("CREATE TABLE kept AS SELECT * FROM log_queue")
	f.exec(putBack) // beside the original
	f.settle(l, Leaf("a"))

	f.exec(putBack) // after the original was signed
	f.exec("INSERT INTO log_queue (leaves, mac) SELECT leaves, mac FROM kept")
	f.exec(`INSERT INTO log_queue (leaves, mac) VALUES ('x\000', ''), ('', 'x')`)
	f.tamper(`INSERT INTO log_queue (leaves) VALUES ('y\000')`)
	must.Do(postgres.Transact(t.Context(), f.Pool, func(tx *postgres.Tx) error { return f.insert(tx, strangersKey, Leaf("z")) }))
	f.enqueue(Leaf("b"))
	f.settle(l, Leaf("a"), Leaf("b"))
	f.wantAlarms(l, rowauth.QueuedLeaves, 7)
}

func (f *fixture) forgeBatch(l *Log) {
	tree := l.sequencer.tree
	must.Do(postgres.Transact(f.Context(), f.Pool, func(tx *postgres.Tx) error {
		appendBatches(tx, strangersKey, &tree, &taken{leaves: []Leaf{Leaf("x")}})
		appendBatches(tx, strangersKey, &tree, &taken{leaves: []Leaf{Leaf("y")}})
		return nil
	}))
}

func TestAnOwnerRemovesAForgedBatchAndTheLogGoesOn(t *testing.T) {
	f := newFixture(t)
	l := f.open()
	f.enqueue(Leaf("a"))
	f.settle(l, Leaf("a"))
	f.forgeBatch(l)
	f.enqueue(Leaf("b"))
	f.settle(l, Leaf("a"), Leaf("b"))
	f.wantAlarms(l, rowauth.LogBatch, 2)
}

func TestAReplicaThatCannotRemoveAForgedBatchDoesNotSignIt(t *testing.T) {
	f := newFixture(t)
	owner := f.open()
	f.enqueue(Leaf("a"))
	f.settle(owner, Leaf("a"))

	role := "replica_" + strings.TrimPrefix(owner.Key.Name(), originPrefix)
	f.exec("CREATE ROLE " + role)
	must.Do(postgres.Grant(t.Context(), f.Pool, role))
	limited := *f
	limited.Pool = must.Get(postgres.Connect(t.Context(), f.Pool.Config().ConnString()+"&role="+role, 2))
	defer limited.Pool.Close()
	replica := limited.open()

	f.forgeBatch(owner)
	limited.enqueue(Leaf("b"))
	for range 2 {
		replica.advance(t.Context(), roundTimeout)
	}
	if _, head, _ := replica.Key.Newest(t.Context(), f.Pool); !errors.Is(replica.LastError(), errForgedBatch) || head.N != 1 {
		t.Fatalf("it signed %d leaves: %v", head.N, replica.LastError())
	}
	f.wantAlarms(replica, rowauth.LogBatch, 1)
	f.settle(owner, Leaf("a"), Leaf("b"))
	limited.enqueue(Leaf("c"))
	limited.settle(replica, Leaf("a"), Leaf("b"), Leaf("c"))
}

func TestRowsWithoutAMACAndBatchesOutOfPlaceAreRefused(t *testing.T) {
	f := newFixture(t)
	for sql, want := range map[string]string{
		"INSERT INTO log_queue (leaves) VALUES ('x')":                                                                    "needs a MAC",
		"INSERT INTO registry_events VALUES (1, gen_random_uuid(), 'x')":                                                 "needs a MAC",
		"INSERT INTO log_batches (first_leaf, leaf_count, first_hash, leaves, hashes) VALUES (0, 1, 0, '', '')":          "needs a MAC",
		"INSERT INTO log_batches (first_leaf, leaf_count, first_hash, leaves, hashes, mac) VALUES (5, 1, 0, '', '', '')": "at the end of the log",
	} {
		if _, err := f.Pool.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", sql, err)
		}
	}
}
