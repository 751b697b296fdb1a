package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}

func (b *bench) output() {
	digest := sha256.New()
	must.Get(io.CopyN(digest, zeros{}, api.MaxOutputBytes))
	chain := must.Get(b.deployers[0].Sign(context.Background(), attest.Statement{System: "writer", OutputHash: new(receipt.Hash(digest.Sum(nil)))}))
	const part = "\r\n--edge\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s"
	request := must.Get(http.NewRequest("POST", b.server.URL+"/verify", io.MultiReader(
		strings.NewReader(fmt.Sprintf(part+part, "bundle", chain.Bundle().AppendJSON(nil), "output", "")),
		io.LimitReader(zeros{}, api.MaxOutputBytes), strings.NewReader("\r\n--edge--\r\n"))))
	request.Header.Set("Authorization", "Bearer "+b.server.Token)
	request.Header.Set("Content-Type", "multipart/form-data; boundary=edge")

	before := b.server.ResidentMiB()
	start := time.Now()
	response, err := http.DefaultClient.Do(request)
	must.Do(err)
	defer response.Body.Close()
	fmt.Printf("a 1 GiB multipart output: %s in %s; peak memory is %d MiB above the %d MiB before it\n",
		response.Status, time.Since(start).Round(time.Millisecond), b.server.PeakMiB()-before, before)
}

// filled returns a body of the largest size, most of it a list of items.
func filled(start string, item func(i int) string, end string) []byte {
	body := []byte(start + item(0))
	for i := 1; len(body) < api.MaxBodyBytes-8<<10; i++ {
		body = append(append(body, ','), item(i)...)
	}
	return append(body, end...)
}

// bodies sends each kind of body that is costly for its size, from four callers at once.
func (b *bench) bodies() {
	const callers, each = 4, 50
	always := func(item string) func(int) string { return func(int) string { return item } }
	name := func(i int) string { return `"` + strconv.FormatInt(int64(i), 36) + `":0` }
	emptyReceipts := `{"output":"","bundle":{"chain":[` + strings.Repeat("0,", receipt.MaxReceipts-1) + "0]}}\n"
	retained := b.deployers.Request(workload.Shape{Receipts: 1, OutputBytes: api.MaxBodyBytes - 8<<10})
	heavy := workload.Shape{Receipts: 250, Design: receipt.LinkedList, OneDeployer: true, AttributeBytes: 60 << 10}
	var tokens []string
	for i := range callers {
		tokens = append(tokens, b.newToken(fmt.Sprint("caller-", i)))
	}
	fmt.Printf("%d concurrent bodies; the peak memory is that so far\n", callers*each)
	for _, row := range []struct {
		name, path, want string
		body             []byte
	}{
		{"a 16 MiB output to retain", "/verify", `"accepted":`, append([]byte(`{"retain":true,`), retained[1:]...)},
		{"15 MiB of receipts to store", "/receipts", "receipt_ids", b.deployers.Request(heavy)},
		{"16 MiB of tiny member names", "/verify", rig.Rejected, filled(`{"output":"","bundle":{"chain":[{`, name, `}]}}`)},
		{"16 MiB of tiny values", "/verify", "one entry for each", filled(`{"outputs_hex":[`, always(`""`), `],"bundle":{"chain":[0]}}`)},
		{"batches of 8 lines of 4,096 empty receipts", "/verify/batch", "", bytes.Repeat([]byte(emptyReceipts), 8)},
	} {
		var (
			senders  sync.WaitGroup
			measured [callers]rig.Measurement
		)
		for i, token := range tokens {
			senders.Go(func() {
				measured[i].Drive(b.server, rig.Load{
					Path: row.path, Bodies: slices.Repeat([][]byte{row.body}, each), Connections: each, Token: token,
					Want: row.want, Lines: 1, Retry: time.Millisecond,
				})
			})
		}
		senders.Wait()
		var answered, shed int
		for _, m := range measured {
			answered += len(m.Answered)
			shed += len(m.Shed)
		}
		fmt.Printf("  %s: %d answered, %d 503s; peak memory %d MiB\n", row.name, answered, shed, b.server.PeakMiB())
	}
}
