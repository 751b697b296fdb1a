package postgres_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
)

func TestALinkGivesUpOnAVanishedHostButNotOnASlowQuery(t *testing.T) {
	wire := faulttest.NewWire(t, faulttest.StartPostgres(t).Address)
	link := postgres.NewLink(faulttest.URL(wire.Address), slog.New(slog.DiscardHandler))
	pool, err := link.Connect(t.Context(), 1)
	check(t, err)
	defer pool.Close()
	go link.Watch(t.Context())

	_, err = pool.Exec(t.Context(), "SELECT pg_sleep(4)")
	check(t, err)

	wire.Vanish()()
	// Nothing else would end this wait.
	ended := make(chan error, 1)
	go func() { ended <- pool.Ping(context.WithoutCancel(t.Context())) }()
	faulttest.Await(t, "the dead connection to be dropped", func() bool { return len(ended) == 1 })
	check(t, pool.Ping(t.Context()))
}
