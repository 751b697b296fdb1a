package continuity_test

import (
	"errors"
	"log/slog"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

type fixture struct {
	testing.TB
	pool  *pgxpool.Pool
	guard *continuity.Guard
}

func newFixture(t testing.TB) *fixture {
	guard, err := continuity.Open(continuity.Config{LogKey: "key", DataDir: datadir.Dir(t.TempDir()), File: "marks", Log: slog.New(slog.DiscardHandler)})
	f := &fixture{t, pgtest.Pool(t), guard}
	f.must(err)
	f.exec("INSERT INTO log_identity (verifier_key) VALUES ('key')")
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) exec(sql string) int64 {
	tag, err := f.pool.Exec(f.Context(), sql)
	f.must(err)
	return tag.RowsAffected()
}

// commit calls meanwhile, if any, between the check and the commit.
func (f *fixture) commit(meanwhile func(*postgres.Tx)) error {
	return f.guard.Transact(f.Context(), f.pool, func(tx *postgres.Tx, check *continuity.Check) error {
		err := errors.Join(tx.Flush(f.Context()), check.Err())
		if check.Mark(); meanwhile != nil {
			meanwhile(tx)
		}
		return err
	})
}

func TestEitherOfTwoOverlappingCommitsIsMissed(t *testing.T) {
	for _, order := range []string{"ASC", "DESC"} {
		f := newFixture(t)
		f.must(f.commit(func(*postgres.Tx) { f.must(f.commit(nil)) }))
		f.exec("DELETE FROM commit_marks WHERE ctid = (SELECT ctid FROM commit_marks ORDER BY ctid " + order + " LIMIT 1)")
		for range 2 {
			if err := f.commit(nil); !continuity.IsStop(err) {
				t.Errorf("%s: got %v", order, err)
			}
		}
	}
}

func TestACommitOfUnknownOutcomeMayBeThereOrNot(t *testing.T) {
	for _, ending := range []string{"COMMIT", "ROLLBACK"} {
		f := newFixture(t)
		f.must(f.commit(nil))
		if f.commit(func(tx *postgres.Tx) {
			tx.Queue(ending)
			tx.Queue("SELECT pg_terminate_backend(pg_backend_pid())")
		}) == nil {
			t.Fatal("the commit was confirmed")
		}
		f.must(f.guard.DeleteOldMarkers(t.Context(), f.pool))
		f.must(f.commit(nil))
	}
}

func TestDeletingOldMarkersLeavesOne(t *testing.T) {
	f := newFixture(t)
	for range 3 {
		for range 5 {
			f.must(f.commit(nil))
		}
		f.must(f.guard.DeleteOldMarkers(t.Context(), f.pool))
		if rows := f.exec("SELECT FROM commit_marks"); rows != 1 {
			t.Errorf("%d markers are left", rows)
		}
	}
}

func TestTheNextRunDeletesTheMarkersThatAStoppedOneLeft(t *testing.T) {
	f := newFixture(t)
	for range 5 {
		f.must(f.commit(nil))
	}
	next, err := continuity.Open(f.guard.Config) // nothing was saved, as after a crash
	f.must(err)
	f.must(next.DeleteOldMarkers(t.Context(), f.pool))
	if rows := f.exec("SELECT FROM commit_marks"); rows != 1 {
		t.Errorf("%d markers are left", rows)
	}
	f.must(f.commit(nil))
}

// BenchmarkCommit leaves out the wait for the disk, which would hide the difference.
func BenchmarkCommit(b *testing.B) {
	for _, name := range []string{"unguarded", "guarded", "high-water"} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b)
			if name == "unguarded" {
				f.guard = nil
			}
			if name == "high-water" {
				config := f.guard.Config
				config.StateDir = datadir.Dir(b.TempDir())
				guard, err := continuity.Open(config)
				f.must(err)
				f.guard = guard
			}
			for b.Loop() {
				f.must(f.commit(func(tx *postgres.Tx) {
					tx.Queue("SET LOCAL synchronous_commit = off")
					tx.Queue("INSERT INTO commit_barriers DEFAULT VALUES")
				}))
			}
		})
	}
}
