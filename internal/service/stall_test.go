package service_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// No replica runs here, so none can evict it.
func TestTheDatabaseItselfEndsATransactionThatFellSilent(t *testing.T) {
	t.Parallel()
	s := &site{t: t, db: pgtest.Pool(t)}
	err := postgres.Transact(t.Context(), s.db, func(tx *postgres.Tx) error {
		tx.Queue("SELECT pg_advisory_xact_lock_shared(1)")
		if err := tx.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		faulttest.Await(t, "the lock to go", func() bool {
			return s.count("pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND datname = current_database()") == 0
		})
		return nil
	})
	if err == nil {
		t.Error("it committed without its lock")
	}
}

func TestVerdictsGoOnWhileARevocationWaitsForASlowTransaction(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	leaked := s.pin("bolt")
	s.exec("CREATE TABLE slow ()")
	resume, finished := s.pauseInserts("slow"), make(chan error, 1)
	go func() { // busy, and so not to be evicted
		finished <- postgres.Transact(t.Context(), s.db, func(tx *postgres.Tx) error {
			s.API.Registry.Hold(tx)
			tx.Queue("INSERT INTO slow DEFAULT VALUES")
			return nil
		})
	}()
	s.awaitWaiting(1, paused)
	revocation := meanwhile(func() *servertest.Reply { return revoke(s.Admin, leaked) })
	s.awaitWaiting(1, theRegistry)

	s.want(accepted, s.served(s.billing, "POST", "/verify", s.under(s.acme)))
	resume()
	if err := <-finished; err != nil {
		t.Error(err)
	}
	revocation().Want(200)
	s.want(api.KeyRevoked, s.billing.Do("POST", "/verify", s.under(leaked)))
}
