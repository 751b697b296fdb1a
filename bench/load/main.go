// Command load measures the real server over HTTP, with fsync on, against the
// stdlib ceiling: all cores running only crypto/ed25519.Verify on the same
// signatures, timed in the same run.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func main() {
	binary := flag.String("binary", "bin/verifierd", "the server to measure")
	requests := flag.Int("requests", 60_000, "requests in the first row; the others scale with it")
	stored := flag.Int("stored", 1_000_000, "verdicts to store before the row \"stored\"")
	rows := flag.String("rows", "single,batch,sizes,keys", "rows to add to the first, of single, batch, ancestors, sizes, keys, wide and stored")
	metrics := flag.String("metrics-listen", "127.0.0.1:0", "where the server offers its metrics and profiles during the run")
	flag.Parse()

	b, stop := startBench(*binary, *requests, "--metrics-listen", *metrics)
	defer stop()

	fmt.Printf("%d cores of %s, shared by the server, PostgreSQL and the load; %s\n\n", runtime.GOMAXPROCS(0), rig.Processor(), runtime.Version())
	b.first()
	known := map[string]func(){
		"single": b.single, "batch": b.batch, "ancestors": b.ancestors, "sizes": b.sizes,
		"keys": b.manyKeys, "wide": b.wide, "stored": func() { b.stored(*stored) },
	}
	for row := range strings.FieldsFuncSeq(*rows, func(r rune) bool { return r == ',' }) {
		if known[row] == nil {
			panic("there is no row " + row)
		}
		known[row]()
	}
}

// startBench starts a server on a new database.
func startBench(binary string, requests int, flags ...string) (b *bench, stop func()) {
	dir := must.Get(os.MkdirTemp("", "verifierd-bench-"))
	b = &bench{binary: binary, requests: requests, server: must.Get(rig.Start(binary, datadir.Dir(dir), flags...))}
	b.setUp()
	return b, func() { must.Do(errors.Join(b.server.Stop(), os.RemoveAll(dir))) }
}
