// Command overload measures the real server under more load than it can take,
// with oversized bodies, and as its replay tables and registry grow.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

var standard = workload.Shape{Receipts: 5}

var metrics = flag.String("metrics-listen", "127.0.0.1:0", "where the server offers its profiler")

type bench struct {
	binary    string
	server    *rig.Server
	deployers workload.Deployers
	requests  int
}

func main() {
	binary := flag.String("binary", "bin/verifierd", "the server to measure")
	requests := flag.Int("requests", 24_000, "requests in each run of a load")
	keys := flag.Int("keys", 100_000, "keys to pin for the row \"keys\"")
	pruning := flag.Duration("pruning", 5*time.Minute, "how long the row \"prune\" runs")
	lifetime := flag.Duration("lifetime", 30*time.Second, "of the receipts in the row \"prune\"; one longer than the run gives its control")
	rounds := flag.Int("rounds", 3, "how often the row \"flood\" runs each load")
	floodLength := flag.Duration("flood-length", 10*time.Second, "roughly how long each load of the row \"flood\" runs")
	old := flag.Int("old", 200_000, "verdicts for the row \"retention\" to drop")
	rows := flag.String("rows", "output,flood,flood-long,bodies,prune,retention,keys", "rows to run, each on a new server")
	flag.Parse()

	fmt.Printf("%d cores; %s\n", runtime.GOMAXPROCS(0), runtime.Version())
	b := &bench{binary: *binary, requests: *requests}
	known := map[string]func(){
		"output": b.output, "flood": func() { b.flood(standard, *rounds, *floodLength) },
		"flood-long": func() { b.flood(workload.Shape{Receipts: 40}, *rounds, *floodLength) },
		"bodies":     b.bodies,
		"prune":      func() { b.prune(*pruning, *lifetime) }, "keys": func() { b.manyKeys(*keys) },
		"retention": func() { b.retention(*old) },
	}
	for row := range strings.SplitSeq(*rows, ",") {
		if known[row] == nil {
			panic("there is no row " + row)
		}
		fmt.Println()
		b.onNewServer(strings.HasPrefix(row, "flood"), known[row])
	}
}

func (b *bench) onNewServer(splitCores bool, row func()) {
	dir := must.Get(os.MkdirTemp("", "verifierd-bench-"))
	defer os.RemoveAll(dir)
	start := func() {
		b.server = must.Get(rig.Start(b.binary, datadir.Dir(dir), "--metrics-listen", *metrics, "--retention", keepFor))
	}
	if splitCores {
		defer rig.SplitCores(start)()
	} else {
		start()
	}
	defer func() { must.Do(b.server.Stop()) }()
	b.deployers = b.server.Pin(20)
	drive(b.server, b.load(standard, b.requests/10, 64)) // to warm up
	row()
}

func (b *bench) load(shape workload.Shape, count, connections int) rig.Load {
	bodies := workload.Generate(count, func(int) []byte { return b.deployers.Request(shape) })
	return rig.Load{Path: "/verify", Bodies: bodies, Connections: connections, Want: rig.Accepted, Lines: 1}
}

func drive(server *rig.Server, l rig.Load) *rig.Measurement {
	m := new(rig.Measurement)
	m.Drive(server, l)
	return m
}

func spread(t rig.Timings) string {
	return fmt.Sprintf("p50 %s, p99 %s, longest %s", t.Percentile(50), t.Percentile(99), t.Percentile(100))
}

// repeat calls do again and again, with a pause before each call, until stop is called.
// stop returns how long each call took.
func repeat(pause time.Duration, do func()) (stop func() rig.Timings) {
	stopped, result := make(chan struct{}), make(chan rig.Timings)
	go func() {
		for timings := rig.Timings(nil); ; {
			select {
			case <-stopped:
				result <- timings
				return
			case <-time.After(pause):
				timings = append(timings, timed(do))
			}
		}
	}()
	return func() rig.Timings {
		close(stopped)
		return <-result
	}
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}
