package guard_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// BenchmarkBesideAReverseProxy reports the medians of a call through a plain reverse proxy, of
// a verdict alone, and of a call through the guard. They alternate, so that noise reaches all
// alike. added-µs is what the guard takes beyond the first two.
func BenchmarkBesideAReverseProxy(b *testing.B) {
	w := newWorld(b)
	guarded := "http://" + w.start("{}").address
	plain := httptest.NewServer(httputil.NewSingleHostReverseProxy(must.Get(url.Parse(w.service.URL))))
	defer plain.Close()
	post := func(address, body string) {
		response, err := http.Post(address+"/refunds", "application/json", strings.NewReader(body))
		must.Do(err)
		defer response.Body.Close()
		if answer := must.Get(io.ReadAll(response.Body)); string(answer) != "done" {
			b.Fatalf("got %s", answer)
		}
	}
	for _, size := range []struct {
		name  string
		bytes int
	}{{"1KiB", 1 << 10}, {"100KiB", 100 << 10}} {
		b.Run(size.name, func(b *testing.B) {
			body := strings.Repeat("x", size.bytes)
			times := map[string][]time.Duration{}
			measure := func(name string, do func()) {
				began := time.Now()
				do()
				times[name] = append(times[name], time.Since(began))
			}
			for b.Loop() {
				message := w.message("POST /refunds", body)
				request := new(client.Policy).Request(must.Get(client.ParseMessage([]byte(w.message("POST /refunds", body)))))
				measure("plain", func() { post(plain.URL, body) })
				measure("verdict", func() { must.Get(w.verifier.Verify(b.Context(), request)) })
				measure("guard", func() { post(guarded, message) })
				w.take()
			}
			medians := map[string]float64{}
			for name, taken := range times {
				slices.Sort(taken)
				medians[name] = float64(taken[len(taken)/2].Microseconds())
				b.ReportMetric(medians[name], name+"-µs")
			}
			b.ReportMetric(medians["guard"]-medians["plain"]-medians["verdict"], "added-µs")
		})
	}
}
