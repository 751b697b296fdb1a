package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
)

func (b *bench) prune(duration time.Duration) {
	const lifetime, reports = 4 * time.Second, 10
	ctx := context.Background()
	database := workload.Must(embedded.Attach(ctx, string(b.server.Dir), slog.New(slog.DiscardHandler)))
	defer func() { workload.Must(0, database.Stop()) }()
	db := workload.Must(postgres.Connect(ctx, database.URL(), 1))
	defer db.Close()

	fmt.Printf("receipts that live %s, at a steady rate\n", lifetime)
	shape, ticks := workload.Shape{Receipts: 5, Lifetime: lifetime}, time.Tick(time.Second/4)
	start, written := time.Now(), 0
	for report := range time.Duration(reports) {
		m := new(rig.Measurement)
		for time.Since(start) < duration*(report+1)/reports {
			<-ticks
			m.Drive(b.server, b.load(shape, b.requests/64, 8))
		}
		var rows, bytes int64
		workload.Must(0, db.QueryRow(ctx, "SELECT count(*), pg_total_relation_size('replay_claims') FROM replay_claims").Scan(&rows, &bytes))
		written += m.Verdicts * (shape.Receipts + 1)
		fmt.Printf("  %3.0f s: %7d rows written, %6d in the table, %5.1f MiB with its index; %s\n",
			time.Since(start).Seconds(), written, rows, float64(bytes)/(1<<20), spread(m.Answered))
	}
}
