package translog

import (
	"context"
	"crypto/ed25519"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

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

func TestForgedCheckpointsStopNeitherSigningNorARestore(t *testing.T) {
	for name, forge := range map[string]string{
		"not a checkpoint":              "INSERT INTO log_checkpoints (size, note) VALUES (9223372036854775807, 'x')",
		"an old one under a later size": "INSERT INTO log_checkpoints (size, note) SELECT 1000000, note FROM log_checkpoints WHERE size = 0",
		"the newest one changed":        `UPDATE log_checkpoints SET note = replace(note, E'\n1\n', E'\n0\n')`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			l := f.open()
			f.enqueue(Leaf("a"))
			f.settle(l, Leaf("a"))
			if _, err := f.Pool.Exec(t.Context(), forge); err == nil {
				t.Error("the database allowed the forgery")
			}
			f.tamper(forge)
			f.enqueue(Leaf("b"))
			f.settle(l, Leaf("a"), Leaf("b"))
			f.wantAlarms(l, rowauth.Checkpoint, 1)

			must.Do(postgres.Transact(t.Context(), f.Pool, func(tx *postgres.Tx) error {
				_, err := l.Keyring.Rename(t.Context(), tx)
				return err
			}))
			renamed := f.open()
			f.enqueue(Leaf("c"))
			f.settle(renamed, Leaf("a"), Leaf("b"), Leaf("c"))
		})
	}
}

// interleaved runs a step before each of the first queries, as another connection might.
type interleaved struct {
	postgres.Querier
	steps []func()
}

func (i *interleaved) next() {
	if len(i.steps) > 0 {
		i.steps[0]()
		i.steps = i.steps[1:]
	}
}

func (i *interleaved) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	i.next()
	return i.Querier.QueryRow(ctx, sql, args...)
}

func (i *interleaved) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	i.next()
	return i.Querier.Query(ctx, sql, args...)
}

func TestAForgedBatchThatComesAndGoesIsNeitherLoadedNorTakenForALoss(t *testing.T) {
	for _, comesBack := range []bool{false, true} {
		f := newFixture(t)
		l := f.open()
		f.enqueue(Leaf("a"))
		f.settle(l, Leaf("a"))
		forge := func() { f.forgeBatch(l) }
		steps := []func(){forge, func() { f.tamper("DELETE FROM log_batches WHERE first_leaf > 0") }}
		if comesBack {
			steps = append(steps, forge)
		}
		db := &interleaved{f.Pool, steps}
		if err := l.sequencer.check(t.Context(), db, true); err != nil || l.sequencer.tree.Size() != 1 || len(db.steps) > 0 {
			t.Errorf("comes back %t: loaded %d leaves with %d steps left: %v", comesBack, l.sequencer.tree.Size(), len(db.steps), err)
		}
	}
}

func TestAKeyGivenInPlaceOfItsPathIsNotPrinted(t *testing.T) {
	key := newFixture(t).open().Key
	for _, setting := range []string{"SECRET", strings.Repeat("SECRET", 100)} {
		if err := key.CheckFile(setting); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v", err)
		}
	}
}
