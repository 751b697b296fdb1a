// Command costs measures what the largest reads and rejections cost the real server: its peak
// memory, its processor time and the bytes that it stores. Each case has a new server.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

type bench struct {
	*rig.Server
	deployers workload.Deployers
}

func main() {
	binary := flag.String("verifierd", "bin/verifierd", "the program to measure")
	only := flag.String("case", "", "history, descendants or rejections (default all)")
	flag.Parse()
	for name, measure := range map[string]func(*bench){"history": (*bench).history, "descendants": (*bench).descendants, "rejections": (*bench).rejections} {
		if *only == "" || *only == name {
			run(*binary, measure)
		}
	}
}

func run(binary string, measure func(*bench)) {
	dir := must.Get(os.MkdirTemp("", "verifierd-bench-"))
	defer os.RemoveAll(dir)
	server := must.Get(rig.Start(binary, datadir.Dir(dir)))
	defer func() { must.Do(server.Stop()) }()
	measure(&bench{Server: server, deployers: server.Pin(5)})
}

// send returns the status of a request, and discards the response.
func (b *bench) send(token, method, path string, body []byte) int {
	request := must.Get(http.NewRequest(method, b.URL+path, bytes.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	must.Do(err)
	defer response.Body.Close()
	must.Get(io.Copy(io.Discard, response.Body))
	return response.StatusCode
}

// timed returns the server's mean processor time for a request, and the last status.
func (b *bench) timed(runs int, method, path string, body []byte) (each time.Duration, status int) {
	before := b.Usage().Server
	for range runs {
		status = b.send(b.Token, method, path, body)
	}
	return (b.Usage().Server - before) / time.Duration(runs), status
}

func (b *bench) deposit(chain receipt.Chain) {
	must.Do(b.Call("POST", "/receipts", api.Request{Bundle: &receipt.Bundle{Chain: chain}}, io.Discard))
}

func (b *bench) history() {
	chain, _ := b.deployers.Chain(workload.Shape{Receipts: 1000, OneDeployer: true, Design: receipt.LinkedList, AttributeBytes: 61_000})
	for part := range slices.Chunk(chain.Bundle().Chain, 50) {
		b.deposit(part)
	}
	path := "/receipts/" + chain.Leaf().ID.String() + "/history?limit=1000"
	for _, callers := range []int{1, 8} {
		tokens := workload.Generate(callers, func(i int) string { return b.enrol(fmt.Sprintf("reader-%d-of-%d", i, callers)) })
		start := time.Now()
		statuses := make(chan int)
		for i := range 8 {
			go func() { statuses <- b.send(tokens[i%callers], "GET", path, nil) }()
		}
		counts := map[int]int{}
		for range 8 {
			counts[<-statuses]++
		}
		fmt.Printf("8 histories of 62 MB at once, by %d callers: peak %d MiB, %v, statuses %v\n", callers, b.PeakMiB(), time.Since(start).Round(time.Millisecond), counts)
	}
}

func (b *bench) enrol(name string) string {
	var answer bytes.Buffer
	must.Do(b.Call("POST", "/admin/tokens", api.CreateToken{Name: name, Role: api.RoleConsumer}, &answer))
	var token api.NewToken
	must.Do(json.Unmarshal(answer.Bytes(), &token))
	return token.Secret
}

func (b *bench) descendants() {
	signer := b.deployers[0]
	sign := func(parent *attest.Chain, padding int) *attest.Chain {
		attributes := fmt.Appendf(nil, `{"padding":"%*s"}`, padding, "")
		return must.Get(signer.Sign(context.Background(), attest.Statement{System: "agent", Output: []byte("ok"), Parent: parent, Attributes: attributes}))
	}
	report := func(what string, origin *attest.Chain) {
		each, status := b.timed(5, "GET", "/receipts/"+origin.Leaf().ID.String()+"/descendants?limit=1", nil)
		fmt.Printf("descendants?limit=1, %s: %v, status %d\n", what, each, status)
	}
	root := sign(nil, 61_000)
	child := sign(root, 0)
	for range 500 {
		b.deposit(child.Bundle().Chain)
	}
	report("one 62 KB chain stored 500 times", root)
	root = sign(nil, 61_000)
	for range 500 {
		b.deposit(receipt.Chain{sign(child, 0).Leaf()})
		b.deposit(sign(root, 0).Bundle().Chain)
	}
	report("500 children of a 62 KB receipt, and 500 unrelated partial deposits", root)
}

func (b *bench) rejections() {
	issuer := issuertest.New(1, time.Now())
	var unsigned []*issuertest.Receipt
	for i := range receipt.MaxReceipts {
		name := fmt.Sprintf("%0256d", i)
		unsigned = append(unsigned, issuer.Sign(issuer.NewKey(name), nil, receipt.LinkedList, issuertest.Set("system_id", name), issuertest.Set("instance_id", name)))
	}
	zeros := func(count int) string {
		return `{"bundle":{"chain":[0` + strings.Repeat(",0", count-1) + `]},"output":""}` + "\n"
	}
	for _, c := range []struct {
		name, path string
		runs       int
		body       []byte
	}{
		{"5 receipts and a wrong output", "/verify", 1000, b.deployers.Request(workload.Shape{Receipts: 5, WrongOutput: true})},
		{"4,096 unsigned receipts", "/verify", 5, issuertest.JSON(issuertest.RequestFor(unsigned...))},
		{"4,096 zeros", "/verify", 100, []byte(zeros(receipt.MaxReceipts))},
		{"a batch of 10,000 lines of one zero", "/verify/batch", 1, []byte(strings.Repeat(zeros(1), 10_000))},
	} {
		before := b.storedBytes()
		each, status := b.timed(c.runs, "POST", c.path, c.body)
		fmt.Printf("%s: %d bytes sent, %d stored, %v, status %d\n", c.name, len(c.body), (b.storedBytes()-before)/c.runs, each, status)
	}
}

// storedBytes returns the size of the verdicts' rows, and of the parts that they share.
func (b *bench) storedBytes() (size int) {
	ctx := context.Background()
	database := must.Get(embedded.Attach(ctx, string(b.Dir), slog.New(slog.DiscardHandler)))
	defer func() { must.Do(database.Stop()) }()
	db := must.Get(pgx.Connect(ctx, database.URL()))
	defer db.Close(ctx)
	const query = "SELECT coalesce(sum(octet_length(packed)), 0) FROM (SELECT packed FROM verdicts UNION ALL SELECT packed FROM parts) AS stored"
	must.Do(db.QueryRow(ctx, query).Scan(&size))
	return size
}
