package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// steadyRate is low enough for the load generator to sign each request when it is due.
const steadyRate, steadyReceipts = 1000, 5

// steady sends an open-loop load, and times each request from when it was due, including
// its signing. The receipts are not co-signed, because that extra work would hide the
// server's delays.
func (b *bench) steady(m *rig.Measurement, lifetime, length time.Duration) {
	shape := workload.Shape{Receipts: steadyReceipts, Design: receipt.LinkedList, OneDeployer: true, Lifetime: lifetime}
	m.Offer(b.server, rig.Offer{
		Load: b.load(shape, 0, busyConnections), Body: func() []byte { return b.deployers.Request(shape) }, PerSecond: steadyRate, Length: length,
	})
}

func (b *bench) connect() (db *pgxpool.Pool, disconnect func()) {
	database := must.Get(embedded.Attach(context.Background(), string(b.server.Dir), slog.New(slog.DiscardHandler)))
	db = must.Get(postgres.Connect(context.Background(), database.URL(), 1))
	return db, func() {
		db.Close()
		must.Do(database.Stop())
	}
}

func (b *bench) prune(duration, lifetime time.Duration) {
	const window = 30 * time.Second
	db, disconnect := b.connect()
	defer disconnect()

	fmt.Printf("%d requests a second, whose receipts live %s\n", steadyRate, lifetime)
	written := 0
	for elapsed := window; elapsed <= duration; elapsed += window {
		var m rig.Measurement
		b.steady(&m, lifetime, window)
		var rows, live, bytes int64
		must.Do(db.QueryRow(context.Background(),
			"SELECT count(*), count(*) FILTER (WHERE expires_at > now()), pg_total_relation_size('replay_claims') FROM replay_claims").Scan(&rows, &live, &bytes))
		written += m.Verdicts * (steadyReceipts + 1)
		fmt.Printf("  %3.0f s: %7d rows written, %6d in the table, %6d live, %5.1f MiB with its index; %s\n",
			elapsed.Seconds(), written, rows, live, float64(bytes)/(1<<20), spread(m.Answered))
	}
}
