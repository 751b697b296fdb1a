package submission_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// This counts garbage too, which as lists and maps grow is more than what they keep.
func TestCostCoversWhatACostlyBodyAllocates(t *testing.T) {
	const items = 400_000
	names := make([]string, items)
	for i := range names {
		names[i] = `"` + strconv.FormatInt(int64(i), 36) + `":0`
	}
	for name, body := range map[string]string{
		"member names":   `{"output":"","bundle":{"chain":[{` + strings.Join(names, ",") + `}]}}`,
		"numbers":        `{"output":"","bundle":{"chain":[[` + strings.Repeat("0,", items) + `0]]}}`,
		"outputs":        `{"bundle":{"chain":[0]},"outputs_hex":[` + strings.Repeat(`"",`, items) + `""]}`,
		"deployers":      `{"bundle":{"chain":[0]},"expect":{"deployers":[` + strings.Repeat(`"a",`, items) + `"a"]}}`,
		"empty receipts": `{"output":"","bundle":{"chain":[` + strings.Repeat("0,", receipt.MaxReceipts-1) + `0]}}`,
		"JSON members":   `{"bundle":{"chain":[0]},"output_json":{` + strings.Join(names, ",") + `}}`,
		"JSON numbers":   `{"bundle":{"chain":[0]},"output_json":[` + strings.Repeat("1e20,", items) + `0]}`,
		"an output":      `{"bundle":{"chain":[0]},"output":"` + strings.Repeat(`a\n`, items) + `"}`,
	} {
		sent := []byte(body)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if sub, err := submission.Parse(sent, verify.Act); err == nil {
			request := &verify.Request{Bundle: sub.Bundle, Outputs: sub.Outputs, Now: issuer.Now}
			result := (&verify.Verifier{Limits: verify.DefaultLimits}).Judge(request, issuer.Registry())
			if _, err := ledger.Encode(&api.Verdict{Chain: result.Report(sub.Bundle).Chain}, ledger.Inputs{}, sub.Bundle, &result); err != nil {
				t.Fatal(err)
			}
		}
		runtime.ReadMemStats(&after)
		allocated, cost := int64(after.TotalAlloc-before.TotalAlloc), submission.Cost(sent)
		if allocated > 2*cost {
			t.Errorf("%s allocated %d bytes, but cost only %d", name, allocated, cost)
		}
	}
}
