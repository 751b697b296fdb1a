package ledger_test

import (
	"bytes"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/gowebpki/jcs"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// The log commits to these bytes, and a checker gets them back by canonicalising.
// Values are drawn by reflection, so a member added out of order is caught.
func TestAnswersAndInputsEncodeToCanonicalJSON(t *testing.T) {
	config := rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{
		reflect.TypeFor[time.Time]():    rapid.Map(rapid.Int64Range(0, 1<<55), func(micros int64) any { return time.UnixMicro(micros).UTC() }),
		reflect.TypeFor[int]():          rapid.IntRange(0, 1<<53-1).AsAny(),
		reflect.TypeFor[verify.Rules](): rapid.SampledFrom([]verify.Rules{0, verify.CurrentRules}).AsAny(),
		reflect.TypeFor[int64]():        rapid.Int64Range(0, 1<<53-1).AsAny(),
		reflect.TypeFor[float64]():      rapid.Map(rapid.Float64Range(0, math.MaxFloat64), math.Abs).AsAny(),
	}}
	verdicts, inputs := rapid.MakeCustom[api.Verdict](config), rapid.MakeCustom[ledger.Inputs](config)
	rapid.Check(t, func(t *rapid.T) {
		verdict := verdicts.Draw(t, "verdict")
		verdict.Detail += "<&>\u2028\u007f\x00é😀"
		row, err := ledger.Encode(&verdict, inputs.Draw(t, "inputs"), &receipt.Bundle{}, &verify.Result{Valid: true})
		if err != nil {
			t.Fatal(err)
		}
		for _, got := range [][]byte{row.Answer, row.Inputs} {
			if want, err := jcs.Transform(got); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("got %s, want %s (%v)", got, want, err)
			}
		}
	})
}

func TestANegativeZeroInAnExpectationIsStoredAsZero(t *testing.T) {
	var expect api.Expect
	if err := expect.UnmarshalJSON([]byte(`{"max_age_seconds":-0}`)); err != nil {
		t.Fatal(err)
	}
	if got := string(issuertest.JSON(&expect)); got != `{"max_age_seconds":0}` {
		t.Errorf("got %s", got)
	}
}
