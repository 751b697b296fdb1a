package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func (b *bench) verdict(i int) api.Verdict {
	var answer bytes.Buffer
	var page api.Page[api.Verdict]
	b.get("/verdicts?request_id="+name("request", i), &answer)
	must.Do(json.Unmarshal(answer.Bytes(), &page))
	return page.Items[0]
}

func (b *bench) pages(histories []row) (rows []row) {
	busyKey := "/keys/" + signers[0].KeyID().String()
	for _, page := range [][2]string{
		{"overview of an hour", ""}, {"overview of a week", "?period=7d"}, {"latest verdicts", "/search"},
		{"search for a deployer in half", "/search?q=deployer-0"}, {"search for a name in none", "/search?q=nobody"},
		{"search with a filter, never together", "/search?q=consumer-1&deployer=deployer-0"},
		{"rejections, broken down", "/search?accepted=false"}, {"search for a failed deployer", "/search?failed_deployer=deployer-0"},
		{"search for a reference", "/search?q=" + digest("document", 7).String()}, {"deposits", "/deposits"},
		{"keys by name and status", "/keys?q=DEPLOYER&status=active&sort=name"}, {"changes, filtered", "/changes?action=key_pinned&since=7d"},
		{"keys", "/keys"}, {"a key in half", busyKey}, {"before revoking it", busyKey + "/revoke"},
		{"deployers", "/deployers"}, {"a deployer in half", "/deployer?name=deployer-0"}, {"changes", "/changes"}, {"tokens", "/tokens"},
	} {
		rows = append(rows, row{page[0], func(int) string { return page[1] }})
	}
	for _, history := range histories {
		rows = append(rows, row{"receipt with a " + history.label, func(i int) string { return strings.TrimSuffix(history.path(i), "/history") }})
	}
	return append(rows,
		row{"search for a hash", func(i int) string { return "/search?q=" + digest("output", 5*i).String() }},
		row{"a verdict", func(i int) string { return "/verdicts/" + b.verdict(i).ID.String() }},
		row{"a root receipt", func(i int) string { return "/receipts/" + b.verdict(i - i%21).Chain[0].ReceiptID.String() }}, // of an accept
	)
}

// console times its pages as an admin.
func (b *bench) console(histories []row) {
	browser, root := &http.Client{Jar: must.Get(cookiejar.New(nil))}, b.server.URL+"/console"
	read := func(response *http.Response, err error) int64 {
		defer must.Get(response, err).Body.Close()
		if response.StatusCode != http.StatusOK || strings.HasSuffix(response.Request.URL.Path, "/sign-in") {
			panic(fmt.Sprint(response.Request.URL, ": ", response.Status))
		}
		return must.Get(io.Copy(io.Discard, response.Body))
	}
	read(browser.PostForm(root+"/sign-in", url.Values{"token": {b.server.Token}})) //nolint:bodyclose // read closes it
	fmt.Print("| console page | KiB | median ms | p95 ms |\n| --- | --- | --- | --- |\n")
	consumerRows, stop := b.consumerPages()
	defer stop()
	for _, r := range append(b.pages(histories), consumerRows...) {
		var size int64
		times := b.timed(func() func() {
			address := root + r.path(rand.IntN(b.size))
			return func() { size = read(browser.Get(address)) } //nolint:bodyclose // likewise
		})
		fmt.Printf("| %s | %d | %s |\n", r.label, size>>10, times)
	}
	fmt.Println()
}
