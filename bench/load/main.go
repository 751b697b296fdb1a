// Command load measures the real server over HTTP, with fsync on, against the
// stdlib ceiling: all cores running only crypto/ed25519.Verify on the same
// signatures, timed in the same run.
package main

import (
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
	rows := flag.String("rows", "single,batch,keys", "rows to add to the first, of single, batch, ancestors, keys, wide and stored")
	metrics := flag.String("metrics-listen", "127.0.0.1:0", "where the server offers its metrics and profiles during the run")
	flag.Parse()

	dir := must.Get(os.MkdirTemp("", "verifierd-bench-"))
	defer os.RemoveAll(dir)
	server := must.Get(rig.Start(*binary, datadir.Dir(dir), "--metrics-listen", *metrics))
	defer func() { must.Do(server.Stop()) }()

	fmt.Printf("%d cores, shared by the server, PostgreSQL and the load; %s\n\n", runtime.GOMAXPROCS(0), runtime.Version())
	b := &bench{server: server, requests: *requests}
	b.first()
	known := map[string]func(){"single": b.single, "batch": b.batch, "ancestors": b.ancestors, "keys": b.manyKeys, "wide": b.wide, "stored": func() { b.stored(*stored) }}
	for row := range strings.FieldsFuncSeq(*rows, func(r rune) bool { return r == ',' }) {
		if known[row] == nil {
			panic("there is no row " + row)
		}
		known[row]()
	}
}
