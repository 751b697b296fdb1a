package strictjson_test

import (
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func TestFloatsAreReadExactlyOrRefused(t *testing.T) {
	var into struct {
		Latency *float64 `json:"latency"`
		Extra   any      `json:"extra"`
	}
	if err := strictjson.Unmarshal([]byte(`{"latency": 1.5e2, "extra": 2}`), &into); err != nil || *into.Latency != 150 || into.Extra != 2.0 {
		t.Errorf("got %+v, %v", into, err)
	}
	refusals := map[string]string{`{"latency": "1"}`: "latency must be a number", `{"latency": 1e999}`: "latency must be a number"}
	for _, number := range issuertest.MisreadAs100() {
		refusals[`{"latency": `+number+`}`] = "latency: a number may have at most 800 digits"
		refusals[`{"extra": {"a": [`+number+`]}}`] = "extra.a.0: a number may have at most 800 digits"
	}
	for text, want := range refusals {
		into.Extra = nil
		if err := strictjson.Unmarshal([]byte(text), &into); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40s: got %.200v, want %q", text, err, want)
		}
	}
}
