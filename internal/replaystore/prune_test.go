package replaystore

import (
	"log/slog"
	"os"
	"testing"

	"github.com/verifierd/verifierd/internal/postgres/clock"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestAPassEndsThoughTheTableGrowsFasterThanItIsSwept(t *testing.T) {
	pool := pgtest.Pool(t)
	trusted := clock.New(pool, nil, slog.Default())
	if err := trusted.Update(t.Context()); err != nil {
		t.Fatal(err)
	}
	pruner := NewPruner(pool, trusted, slog.New(slog.DiscardHandler))
	exec := func(sql string) {
		t.Helper()
		if _, err := pool.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	// Each call adds more pages than a step covers.
	growAndStep := func() (deleted int64) {
		exec("INSERT INTO replay_claims SELECT gen_random_uuid(), now() + '1 day', repeat('x', 1000)::bytea FROM generate_series(1, 300)")
		step, err := pruner.Step(t.Context(), "replay_claims")
		if err != nil {
			t.Fatal(err)
		}
		return step.Deleted
	}
	exec("INSERT INTO replay_claims VALUES (gen_random_uuid(), now() + '1 day', 'first')")
	for range 3 {
		growAndStep()
	}
	exec("UPDATE replay_claims SET expires_at = now() - interval '1 day' WHERE value = 'first'")
	for range 20 {
		if growAndStep() == 1 {
			return
		}
	}
	t.Fatal("the sweep never came back to the expired row")
}
