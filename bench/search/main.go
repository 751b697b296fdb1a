// Command search fills a database to several sizes, and at each times searches,
// impact reports, histories, exports and console pages over HTTP.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog"
)

type bench struct {
	ctx    context.Context
	server *rig.Server
	pool   *pgxpool.Pool
	runs   int
	size   int
	start  time.Time // of the first verdict
}

func main() {
	binary := flag.String("binary", "bin/verifierd", "the server to measure")
	sizes := flag.String("sizes", "100000,1000000", "numbers of verdicts, rising")
	dir := flag.String("dir", "", "a data directory to keep, and to use again; sizes that it has passed are skipped")
	runs := flag.Int("runs", 40, "requests for each row")
	flag.Parse()
	debug.SetGCPercent(2000) // filling makes much garbage, and keeps little

	if *dir == "" {
		*dir = must.Get(os.MkdirTemp("", "verifierd-bench-"))
		defer os.RemoveAll(*dir)
	}
	b := &bench{ctx: context.Background(), runs: *runs}
	for size := range strings.SplitSeq(*sizes, ",") {
		b.size = must.Get(strconv.Atoi(size))
		var histories []row
		b.serve(*binary, *dir, func() { histories = b.grow() })
		if histories != nil {
			// A new process, so that its peak memory is that of the exports.
			b.serve(*binary, *dir, func() {
				b.exports()
				b.table(b.searches(), histories, b.impacts())
				b.activity()
				b.console(histories)
			})
		}
	}
}

func (b *bench) serve(binary, dir string, use func()) {
	b.server = must.Get(rig.Start(binary, datadir.Dir(dir)))
	defer func() { must.Do(b.server.Stop()) }()
	database := must.Get(embedded.Attach(b.ctx, dir, slog.New(slog.DiscardHandler)))
	defer func() { must.Do(database.Stop()) }()
	b.pool = must.Get(postgres.Connect(b.ctx, database.URL(), 0))
	defer b.pool.Close()
	use()
}

func (b *bench) query(sql string, into ...any) {
	must.Do(b.pool.QueryRow(b.ctx, sql).Scan(into...))
}

// grow fills the database to b.size verdicts, and returns the rows that time the histories
// deposited before them. It returns nil if the database already has more verdicts than that.
func (b *bench) grow() []row {
	var stored int
	var first pgtype.UUID
	b.query("SELECT count(*), (SELECT id FROM verdicts ORDER BY id LIMIT 1) FROM verdicts", &stored, &first)
	if stored > b.size {
		fmt.Printf("Skipped %d verdicts: the directory has %d.\n\n", b.size, stored)
		return nil
	}
	b.start = time.Now().Add(-6 * 24 * time.Hour)
	if first.Valid {
		b.start = ledger.TimeOf(first.Bytes)
	}
	if stored == 0 { // Later some of them are revoked, and cannot be pinned again.
		b.server.PinAll(signers)
	}
	histories := b.histories()
	began := time.Now()
	before := b.server.Usage()
	keyring := must.Get(translog.OpenKeyring(b.ctx, b.pool, b.server.Dir.Path(datadir.LogKey), slog.Default()))
	fill(b.ctx, b.pool, must.Get(keyring.Keys(b.ctx, b.pool)).Current(), b.start, stored, b.size)
	for busy, quiet := false, 0; quiet < 10; quiet++ { // wait until the indexer has been idle for a second
		time.Sleep(100 * time.Millisecond)
		b.query("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND backend_xid IS NOT NULL)", &busy)
		if busy {
			quiet = 0
		}
	}
	must.Get(b.pool.Exec(b.ctx, "CHECKPOINT"))

	var segments, queued, bytes int
	b.query(`SELECT (SELECT count(*) FROM search_segments), (SELECT coalesce(sum(octet_length(documents)), 0) FROM search_queue),
		(SELECT coalesce(sum(pg_column_size(data)), 0) FROM search_pages)`, &segments, &queued, &bytes)
	fmt.Printf("## %d verdicts\n\nThe index has %d segments of %d bytes a verdict, and %d KiB in its queue.\n", b.size, segments, bytes/b.size, queued>>10)
	if added := b.size - stored; added > 0 {
		fmt.Printf("Adding %d took %.0f s. To index them the server used %.1f µs each, PostgreSQL's share aside, and peaked at %d MiB.\n",
			added, time.Since(began).Seconds(), float64((b.server.Usage().Server-before.Server).Microseconds())/float64(added), b.server.PeakMiB())
	}
	return histories
}
