package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"time"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
)

const (
	keepFor = "2160h"
	oldAge  = 100 * 24 * time.Hour
)

func (b *bench) retention(old int) {
	ctx := context.Background()
	db, disconnect := b.connect()
	defer disconnect()
	ask := func(query string) (yes bool) {
		must.Do(db.QueryRow(ctx, query).Scan(&yes))
		return yes
	}
	oldest := func() (id string) {
		must.Do(db.QueryRow(ctx, "SELECT id::text FROM verdicts ORDER BY id LIMIT 1").Scan(&id))
		return id
	}
	firstKept := oldest()
	b.verifyLongAgo(db.Config().ConnString(), old)
	for !ask("SELECT EXISTS (SELECT FROM retention_notices)") {
		time.Sleep(time.Second)
	}
	must.Get(db.Exec(ctx, "CHECKPOINT"))

	var before, during, after rig.Measurement
	b.steady(&before, time.Hour, 30*time.Second)
	must.Get(db.Exec(ctx, "UPDATE retention_notices SET announced_at = announced_at - interval '13 hours'"))
	for was := oldest(); was != firstKept; was = oldest() {
		var m rig.Measurement
		b.steady(&m, time.Hour, time.Second)
		if oldest() != was {
			during.Answered = append(during.Answered, m.Answered...)
			during.Elapsed += m.Elapsed
		}
	}
	b.steady(&after, time.Hour, 30*time.Second)
	fmt.Printf("retention drops %d verdicts in %s, under %d requests a second\n", old, during.Elapsed, steadyRate)
	fmt.Printf("  before: %s\n  meanwhile: %s\n  after, with their vacuum: %s\n", spread(before.Answered), spread(during.Answered), spread(after.Answered))

	audit := exec.Command(b.binary, "audit", "--data-dir", string(b.server.Dir))
	audit.Stdout, audit.Stderr = os.Stdout, os.Stderr
	must.Do(audit.Run())
}

// verifyLongAgo has a second replica, whose clock is far behind, accept count chains.
func (b *bench) verifyLongAgo(databaseURL string, count int) {
	// The receipts outlive the run, so that the prune floor stays below them.
	shape := workload.Shape{Receipts: 5, Age: oldAge, Lifetime: 2 * oldAge}
	limits := verify.DefaultLimits
	limits.MaxLifetime = shape.Lifetime
	replica := must.Get(server.Open(context.Background(), &server.Config{
		DatabaseURL: databaseURL, DataDir: b.server.Dir, Limits: limits, Log: slog.New(slog.DiscardHandler),
		Now: func() time.Time { return time.Now().Add(-oldAge) },
	}))
	defer replica.Close()
	listener := httptest.NewServer(replica.Handler)
	defer listener.Close()
	past := *b.server
	past.URL = listener.URL
	for ; count > 0; count -= b.requests {
		drive(&past, b.load(shape, min(count, b.requests), 64))
	}
}
