package main

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// A footprint is what the database takes on disk, with its free space and its dead rows.
type footprint struct {
	tables map[string]tableSize
	wal    int64
}

type tableSize struct{ rows, indexes int64 }

// footprint waits until the log and the search index have caught up, and then reads the sizes.
func (b *bench) footprint() footprint {
	time.Sleep(3 * settle)
	ctx := context.Background()
	database := must.Get(embedded.Attach(ctx, string(b.server.Dir), slog.New(slog.DiscardHandler)))
	defer func() { must.Do(database.Stop()) }()
	db := must.Get(pgx.Connect(ctx, database.URL()))
	defer db.Close(ctx)
	var (
		name string
		size tableSize
	)
	f := footprint{tables: map[string]tableSize{}}
	rows, _ := db.Query(ctx, "SELECT relname, pg_table_size(relid), pg_indexes_size(relid) FROM pg_stat_user_tables")
	must.Get(pgx.ForEachRow(rows, []any{&name, &size.rows, &size.indexes}, func() error {
		f.tables[name] = size
		return nil
	}))
	must.Do(db.QueryRow(ctx, "SELECT (pg_current_wal_lsn() - '0/0')::bigint").Scan(&f.wal))
	return f
}

// reportGrowth runs a load on a new database, and prints how much it added for each of its count
// items. Small rows would otherwise fill the gaps that earlier ones had left, and seem to be free.
func (b *bench) reportGrowth(name string, count int, load func(*bench)) {
	b, stop := startBench(b.binary, b.requests)
	defer stop()
	before := b.footprint()
	load(b)
	after := b.footprint()
	fmt.Printf("bytes stored for %s, over %d\n", name, count)
	var total, queues int64
	for _, table := range slices.Sorted(maps.Keys(after.tables)) {
		rows := after.tables[table].rows - before.tables[table].rows
		indexes := after.tables[table].indexes - before.tables[table].indexes
		total += rows + indexes
		if strings.HasSuffix(table, "_queue") {
			queues += rows + indexes
		}
		if rows+indexes >= 2*int64(count) {
			fmt.Printf("  %-18s %6d, and %d in its indexes\n", table, rows/int64(count), indexes/int64(count))
		}
	}
	fmt.Printf("  %-18s %6d, or %d without the queues, which reuse their space; WAL %d\n", "in all",
		total/int64(count), (total-queues)/int64(count), (after.wal-before.wal)/int64(count))
}

func (b *bench) sizes() {
	count := b.requests / 3
	b.reportGrowth("a 13-signature verdict", count, func(b *bench) {
		bodies := workload.Generate(count, func(int) []byte { return b.deployers.Request(standard) })
		new(rig.Measurement).Drive(b.server, rig.Load{Path: "/verify", Bodies: bodies, Connections: connections, Want: rig.Accepted, Lines: 1})
	})

	const segments = 500
	streams := max(b.requests/6000, 1)
	b.reportGrowth("a segment under 200 co-signed ancestors, in streams of 500", streams*segments, func(b *bench) {
		for range streams {
			bodies := b.deployers.Stream(200, segments)
			new(rig.Measurement).Drive(b.server, rig.Load{Path: "/verify", Bodies: bodies, Connections: 1, Want: rig.Accepted, Lines: 1})
		}
	})

	const repeats = 100
	bundles := max(b.requests/600, 1)
	b.reportGrowth("a deposit of a five-receipt bundle that is deposited 100 times", bundles*repeats, func(b *bench) {
		bodies := workload.Generate(bundles, func(int) []byte { return b.deployers.Request(standard) })
		new(rig.Measurement).Drive(b.server, rig.Load{Path: "/receipts", Bodies: slices.Repeat(bodies, repeats), Connections: connections, Want: `"receipt_ids"`, Lines: 1})
	})
}
