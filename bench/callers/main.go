// Command callers times what users call, one call at a time against the real
// server: the commands with their start-up, the Go client and MCP.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

var standard = workload.Shape{Receipts: 5}

type bench struct {
	bin, dir  string
	server    *rig.Server
	deployers workload.Deployers
}

func main() {
	bin := flag.String("bin", "bin", "where verifierd and attest are")
	flag.Parse()
	b := &bench{bin: must.Get(filepath.Abs(*bin)), dir: must.Get(os.MkdirTemp("", "verifierd-bench-"))}
	defer os.RemoveAll(b.dir)
	b.server = must.Get(rig.Start(filepath.Join(b.bin, "verifierd"), datadir.Dir(filepath.Join(b.dir, "data"))))
	defer func() { must.Do(b.server.Stop()) }()
	b.deployers = b.server.Pin(20)
	b.commands()
	b.libraries()
}

// row prints the median time of the calls that prepare returns.
func row(name string, runs int, prepare func() (call func())) {
	timings := make(rig.Timings, runs)
	for i := range timings {
		call := prepare()
		start := time.Now()
		call()
		timings[i] = time.Since(start)
	}
	fmt.Printf("%-64s %s\n", name, timings.Percentile(50))
}

func (b *bench) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(b.bin, program), args...)
	cmd.Dir, cmd.Env = b.dir, []string{"VERIFIERD_URL=" + b.server.URL, "VERIFIERD_TOKEN=" + b.server.Token}
	return cmd
}

func (b *bench) run(program string, args ...string) []byte {
	return must.Get(b.command(program, args...).Output())
}

func (b *bench) write(name string, content []byte) {
	must.Do(os.WriteFile(filepath.Join(b.dir, name), content, 0o600))
}

func (b *bench) commands() {
	timed := func(name string, runs int, setUp func(), program string, args ...string) {
		row(name, runs, func() func() {
			setUp()
			return func() { b.run(program, args...) }
		})
	}
	newChain := func(shape workload.Shape) func() {
		return func() {
			chain, output := b.deployers.Chain(shape)
			b.write("bundle.json", must.Get(json.Marshal(chain)))
			b.write("output", []byte(output))
		}
	}
	nothing, deep := func() {}, workload.Shape{Receipts: 4000, Design: receipt.LinkedList, OneDeployer: true}
	verify := []string{"verify", "bundle.json", "--output", "output"}
	b.write("keys.json", b.run("verifierd", "keys", "export"))
	b.run("attest", "keygen", "--out", "key")
	sign := []string{"sign", "--key", "key", "--deployer", "acme", "--system", "agent", "--output", "output"}

	timed("verifierd --help", 30, nothing, "verifierd", "--help")
	timed("verifierd verify, 13 signatures", 30, newChain(standard), "verifierd", verify...)
	timed("verifierd verify --offline, 13 signatures", 30, nothing, "verifierd", append(verify, "--offline", "--keys", "keys.json")...)
	timed("attest sign", 30, nothing, "attest", sign...)
	timed("verifierd verify, 4,000 receipts", 3, newChain(deep), "verifierd", verify...)
	timed("verifierd verify --offline, 4,000 receipts", 3, nothing, "verifierd", append(verify, "--offline", "--keys", "keys.json")...)
	b.write("output", make([]byte, 256<<20))
	timed("attest sign, a 256 MiB output", 3, nothing, "attest", sign...)
	b.run("verifierd", "keys", "pin", "acme", "key.pub")
	timed("verifierd verify, a 256 MiB output", 3, func() { b.write("bundle.json", b.run("attest", sign...)) }, "verifierd", verify...)
	timed("verifierd verify --batch, 10,000 chains of 13 signatures", 1, func() {
		b.write("batch", bytes.Join(workload.Generate(10_000, func(int) []byte { return b.deployers.Request(standard) }), []byte("\n")))
	}, "verifierd", "verify", "--batch", "batch")
	timed("verifierd verdicts list, 100 verdicts", 30, nothing, "verifierd", "verdicts", "list", "--limit", "100")
	timed("verifierd audit, of the 10,036 verdicts above", 1, nothing, "verifierd", "audit", "--data-dir", "data")
}

func (b *bench) libraries() {
	ctx := context.Background()
	verifier := must.Get(client.New(b.server.URL, b.server.Token))
	row("client.Verify, 13 signatures", 300, func() func() {
		chain, output := b.deployers.Chain(standard)
		return func() { must.Get(verifier.Verify(ctx, api.Request{Bundle: chain.Bundle(), Output: &output})) }
	})

	agent := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil)
	session := must.Get(agent.Connect(ctx, &mcp.CommandTransport{Command: b.command("verifierd", "mcp")}, nil))
	defer session.Close()
	row("MCP verify_output, 13 signatures", 300, func() func() {
		call := &mcp.CallToolParams{Name: "verify_output", Arguments: jsontext.Value(b.deployers.Request(standard))}
		return func() {
			if must.Get(session.CallTool(ctx, call)).IsError {
				panic("verify_output did not accept")
			}
		}
	})
}
