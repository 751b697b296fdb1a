package companies_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

const (
	largeRequests = 50
	largeBytes    = 15 << 20
	// maxSidecarMiB is less than the bodies alone would take if they were all read at once.
	maxSidecarMiB = 640
)

// largeBodies makes each kind of request that is near the sidecar's limit.
var largeBodies = map[string]func() object{
	"output": func() object {
		return object{"system_id": "a", "output": strings.Repeat("x", largeBytes)}
	},
	"output_json": func() object {
		members := map[int]int{}
		for i := range largeBytes / 12 {
			members[i] = 0
		}
		return object{"system_id": "a", "output_json": members}
	},
	"parent": func() object {
		const receiptBytes = 60 << 10
		signer := must.Get(attest.GenerateSigner("acme"))
		statement := attest.Statement{System: "a", Attributes: must.Get(json.Marshal(object{"filler": strings.Repeat("x", receiptBytes-1024)}))}
		for range largeBytes / receiptBytes {
			statement.Parent = must.Get(signer.Sign(context.Background(), statement))
		}
		return object{"system_id": "a", "output": "", "parent": statement.Parent}
	},
}

// flood sends large requests all at once to a new sidecar. It returns how many were
// signed and not shed, and the sidecar's peak memory.
func flood(t testing.TB, kind string) (signed, peakMiB int) {
	c := newCompany(t, "acme")
	c.serve(t, nil)
	body := must.Get(json.Marshal(largeBodies[kind]()))
	statuses := make([]int, largeRequests)
	var senders sync.WaitGroup
	for i := range statuses {
		senders.Go(func() {
			request := must.Get(http.NewRequest(http.MethodPost, c.sidecar.URL+"/sign", bytes.NewReader(body)))
			request.Header.Set("Authorization", "Bearer "+c.token)
			response, err := http.DefaultClient.Do(request)
			if err != nil { // Shedding a request that is still being sent may reset its connection.
				statuses[i] = http.StatusServiceUnavailable
				return
			}
			defer response.Body.Close()
			_, _ = io.Copy(io.Discard, response.Body)
			statuses[i] = response.StatusCode
		})
	}
	senders.Wait()
	for _, status := range statuses {
		if status == http.StatusOK {
			signed++
		} else if status != http.StatusServiceUnavailable {
			t.Errorf("a request got %d", status)
		}
	}
	c.post(t, "/sign", object{"system_id": "a", "output": "still serving"}, http.StatusOK)
	status := must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.sidecar.Process.Pid)))
	c.stop(t)
	return signed, must.Get(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))) >> 10
}

func TestLargeRequestsLeaveTheSidecarsMemoryBounded(t *testing.T) {
	if signed, peakMiB := flood(t, "output"); signed == 0 || peakMiB > maxSidecarMiB {
		t.Errorf("%d requests were signed, with a peak of %d MiB", signed, peakMiB)
	}
}

func BenchmarkSidecarMemory(b *testing.B) {
	for kind := range largeBodies {
		b.Run(kind, func(b *testing.B) {
			for b.Loop() {
				signed, peakMiB := flood(b, kind)
				b.ReportMetric(float64(signed), "signed")
				b.ReportMetric(float64(peakMiB), "peak-MiB")
			}
		})
	}
}
