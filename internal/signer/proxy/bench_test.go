package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/telemetry"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

var kilobyte = strings.Repeat("text ", 200)

// timeCall posts a request, and returns the time to the first byte of its response's body.
func timeCall(b *testing.B, url, method string, request *a2a.SendMessageRequest, traceparent string) time.Duration {
	sent := must.Get(http.NewRequest(http.MethodPost, url, strings.NewReader(rpc(method, string(must.Get(json.Marshal(request)))))))
	sent.Header.Set("Traceparent", traceparent)
	sent.Header.Set("A2A-Version", "1.0")
	began := time.Now()
	response, err := http.DefaultClient.Do(sent)
	must.Do(err)
	defer response.Body.Close()
	must.Get(io.ReadFull(response.Body, make([]byte, 1)))
	took := time.Since(began)
	if rest := string(must.Get(io.ReadAll(response.Body))); !strings.Contains(rest, `"result"`) || strings.Contains(rest, `"error"`) {
		b.Fatal(rest)
	}
	return took
}

// BenchmarkAddedTime sends a 1 KB message along each path in turn, through the installed program.
// It reports the median time in µs, both whole and without the verifier's commits.
func BenchmarkAddedTime(b *testing.B) {
	metrics := telemetry.New(nil)
	w := newWorld(b, func(config *server.Config) { config.Telemetry = metrics })
	committing := func() (total time.Duration) {
		for _, family := range must.Get(metrics.Registry.Gather()) {
			if family.GetName() == "verifierd_commit_seconds" {
				total = time.Duration(family.Metric[0].Histogram.GetSampleSum() * float64(time.Second))
			}
		}
		return total
	}
	behind := startAgent(b, func(_ context.Context, task *a2asrv.ExecutorContext, emit func(a2a.Event)) {
		emit(a2a.NewSubmittedTask(task, task.Message))
		emit(a2a.NewArtifactEvent(task, a2a.NewTextPart(kilobyte)))
		emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil))
	})
	plain := httptest.NewServer(httputil.NewSingleHostReverseProxy(must.Get(url.Parse(behind.url))))
	defer plain.Close()
	writer, _ := w.startCommand(w.install("globex", behind.url))
	planner := w.startPlannerBehind(func(agentURL string) *node {
		n, _ := w.startCommand(w.install("acme", agentURL, "expect: {parent_deployer: acme}", "entry_point: true",
			"https://editor.initech.example", writer.url, "deployer: initech", "deployer: globex", "system: editor", "system: writer"))
		return n
	})

	samples := map[string][]time.Duration{}
	for b.Loop() {
		turn := planner.open()
		for _, path := range []struct {
			name, url, method string
			request           *a2a.SendMessageRequest
		}{
			{"direct", behind.url + "/rpc", "SendMessage", ask(kilobyte)},
			{"ReverseProxy", plain.URL + "/rpc", "SendMessage", ask(kilobyte)},
			{"inbound", writer.url, "SendMessage", w.delegated(ask(kilobyte))},
			{"both", planner.outbound + "/a2a/editor", "SendMessage", ask(kilobyte)},
			{"stream-direct", behind.url + "/rpc", "SendStreamingMessage", ask(kilobyte)},
			{"stream-inbound", writer.url, "SendStreamingMessage", w.delegated(ask(kilobyte))},
		} {
			before := committing()
			took := timeCall(b, path.url, path.method, path.request, turn.traceparent)
			samples[path.name] = append(samples[path.name], took)
			if commits := committing() - before; commits > 0 {
				samples[path.name+"-less-commits"] = append(samples[path.name+"-less-commits"], took-commits)
			}
		}
		close(turn.release)
		<-turn.answered
	}
	for name, times := range samples {
		slices.Sort(times)
		b.ReportMetric(float64(times[len(times)/2].Microseconds()), name)
	}
}

// BenchmarkOpenTurns reports the resident memory of the installed program while each of many
// callers holds a stream open. Run it with -benchtime 1x.
func BenchmarkOpenTurns(b *testing.B) {
	for _, turns := range []int{1000, 4000} {
		b.Run(fmt.Sprint(turns), func(b *testing.B) {
			w, proceed := newWorld(b), make(chan struct{})
			limits := fmt.Sprintf("limits: {open_turns: %d}\ninbound:", turns)
			n, running := w.startCommand(w.install("globex", startAgent(b, writes(b, proceed)).url, "inbound:", limits))
			writer := connect(b, n.url)
			var opened, answered sync.WaitGroup
			opening := make(chan struct{}, 32)
			for range turns {
				opening <- struct{}{}
				opened.Add(1)
				noteOpen := sync.OnceFunc(func() {
					<-opening
					opened.Done()
				})
				answered.Go(func() {
					defer noteOpen()
					if _, err := fold(writer.SendStreamingMessage(b.Context(), w.delegated(ask(kilobyte))), func(*a2a.Task) { noteOpen() }); err != nil {
						b.Error(err)
					}
				})
			}
			opened.Wait()
			memory := must.Get(must.Get(process.NewProcess(int32(running.Process.Pid))).MemoryInfo())
			b.ReportMetric(float64(memory.RSS>>20), "MiB")
			close(proceed)
			answered.Wait()
		})
	}
}
