package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// A row is one kind of request, and one row of the results table. Where it matters, each run
// asks about a different verdict i.
type row struct {
	label string
	path  func(i int) string
}

func (b *bench) get(path string, out io.Writer) {
	must.Do(b.server.Call("GET", path, nil, out))
}

func (b *bench) searches() (rows []row) {
	varied := func(label string, query func(i int) string) {
		rows = append(rows, row{label, func(i int) string { return "/verdicts?" + query(i) }})
	}
	fixed := func(label, query string) { varied(label, func(int) string { return query }) }
	at := func(i int) string { return b.start.Add(time.Duration(i) * interval).UTC().Format(time.RFC3339) }
	const half = "deployer=deployer-0"

	fixed("no filter", "")
	fixed("accepted=false", "accepted=false")
	fixed("reason", "reason=key_revoked")
	fixed("consumer", "consumer=consumer-1")
	fixed("deployer, in half", half)
	fixed("key_id, in half", "key_id="+signers[0].KeyID().String())
	fixed("failed_deployer", "failed_deployer=deployer-0")
	fixed("deployer, in half, counted", half+"&count=true")
	varied("q, a digest", func(i int) string { return "q=" + digest("output", 5*i).String() })
	fixed("tool", "tool=tool-1")
	fixed("deployer, in none", "deployer=nobody")
	varied("system_id", func(i int) string { return "system_id=" + name("system", i%deployers) })
	varied("tenant_id", func(i int) string { return "tenant_id=" + name("tenant", i%50) })
	varied("reference", func(i int) string { return "reference=" + digest("document", i%1000).String() })
	varied("actor_id", func(i int) string { return "actor_id=" + name("actor", i%10_000) })
	varied("trace_id", func(i int) string { return "trace_id=" + name("trace", i/4) })
	varied("request_id", func(i int) string { return "request_id=" + name("request", i) })
	varied("output_hash", func(i int) string { return "output_hash=" + digest("output", 5*i).String() })
	varied("receipt_id", func(i int) string { return "receipt_id=" + b.verdict(i).Chain[2].ReceiptID.String() })
	varied("since and until", func(i int) string { return "since=" + at(i-1000) + "&until=" + at(i) })
	varied("half and until", func(i int) string { return half + "&until=" + at(i) })
	fixed("half and a quarter", half+"&tool=tool-0")
	fixed("half and reason", half+"&reason=key_revoked")
	fixed("half and the other half, never together", half+"&system_id=system-1")
	fixed("half and a sixth, never together", half+"&consumer=consumer-1")
	varied("half and request_id", func(i int) string { return half + "&request_id=" + name("request", i&^1) })
	varied("two rare ones", func(i int) string {
		return "actor_id=" + name("actor", i%10_000) + "&reference=" + digest("document", i%1000).String()
	})
	return append(rows, row{"deposits", func(int) string { return "/deposits" }})
}

func (b *bench) impacts() []row {
	of := func(who int) func(int) string {
		return func(int) string { return "/keys/" + signers[who].KeyID().String() + "/impact" }
	}
	return []row{{"impact of a key in a tenth", of(2)}, {"impact of a key in half", of(0)}}
}

// histories deposits two chains of 100 receipts, co-signed at every edge.
func (b *bench) histories() (rows []row) {
	for _, piece := range []int{100, 1} {
		chain, _ := workload.Deployers(signers[:deployers-leakedKeys]).Chain(workload.Shape{Receipts: 100})
		for part := range slices.Chunk(chain.Bundle().Chain, piece) {
			must.Do(b.server.Call("POST", "/receipts", api.Request{Bundle: &receipt.Bundle{Chain: part}}, io.Discard))
		}
		path := "/receipts/" + chain.Leaf().ID.String() + "/history"
		rows = append(rows, row{fmt.Sprintf("100-deep history, %d to a deposit", piece), func(int) string { return path }})
	}
	return rows
}

// timed returns the median and the 95th percentile as table cells. The time to prepare each
// request is not counted.
func (b *bench) timed(prepare func() (run func())) string {
	times := make(rig.Timings, b.runs)
	for i := range times {
		run, began := prepare(), time.Now()
		run()
		times[i] = time.Since(began)
	}
	return fmt.Sprintf("%.1f | %.1f", times.Percentile(50).Seconds()*1000, times.Percentile(95).Seconds()*1000)
}

func (b *bench) table(rows ...[]row) {
	fmt.Print("\n| request | found by the last | median ms | p95 ms |\n| --- | --- | --- | --- |\n")
	for _, r := range slices.Concat(rows...) {
		var answer bytes.Buffer
		times := b.timed(func() func() {
			path := r.path(rand.IntN(b.size))
			answer.Reset()
			return func() { b.get(path, &answer) }
		})
		var found struct {
			Items    []jsontext.Value `json:"items"`
			Accepted int              `json:"accepted_verdicts"`
		}
		must.Do(json.Unmarshal(answer.Bytes(), &found))
		fmt.Printf("| %s | %d | %s |\n", r.label, len(found.Items)+found.Accepted, times)
	}
}

// activity times Investigator.Activity directly, because it has no API route.
func (b *bench) activity() {
	investigator := investigate.Investigator{Pool: b.pool, TimeLimit: investigate.DefaultTimeLimit}
	var week *investigate.Activity
	times := b.timed(func() func() {
		return func() {
			week = must.Get(investigator.Activity(b.ctx, &auth.Principal{Role: api.RoleAdmin}, time.Now(), time.Hour, 7*24))
		}
	})
	fmt.Printf("| a week's counts, in process | %d | %s |\n\n", week.Accepted+week.Rejected, times)
}

type lineCounter int

func (c *lineCounter) Write(data []byte) (int, error) {
	*c += lineCounter(bytes.Count(data, []byte("\n")))
	return len(data), nil
}

func (b *bench) exports() {
	for _, format := range []api.Format{api.FormatNDJSON, api.FormatCSV} {
		var lines lineCounter
		before, began := b.server.PeakMiB(), time.Now()
		b.get("/verdicts?format="+string(format), &lines)
		fmt.Printf("Exporting %d lines of %s took %.1f s, and the server's peak memory went from %d to %d MiB.\n",
			lines, format, time.Since(began).Seconds(), before, b.server.PeakMiB())
	}
}
